//! A sign-in server on loopback that enforces OpenAI's flow: PKCE, one-time codes, and refresh tokens that rotate.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::routing::{get, post};
use base64::prelude::*;
use reqwest::Url;
use ring::digest::{SHA256, digest};
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair, RsaPublicKeyComponents};
use serde_json::{Value, json};

use super::Site;

const CLIENT: &str = "oaiapp_test";
/// Made for these tests, and used for nothing else.
const SIGNING_KEY: &str = "MIIEoQIBAAKCAQEAtZVHEm8dbQ+M07r1Yg8eH+NKJVGN1C0EBqK30vSPUKGHFL3CMMzRARPE6GrWzX3RtwwXgDfGLJ7VaXeqJqZI\
    52kwxzGFovg284SYG2r2RZ+Qq73dfYF6gwJ4FUJe6qrvWAQ22Fg/FaxKZ54+AnoPm4fxRdriOpFYnF9gSwlaUz2dLWIwfHp4Zzpj\
    xMmrtHEmiMXQTUINPI6qsfZBB5rPU3RPxrmfNVLuwatt/CgqgGRp+jOCJ5HV2dZw5EDO3aK6eyu1O5M2bKpbK9BZe+/iDdcV8Z9U\
    PZd24rQ3jayvNaiJMUP690j3mfmAQSIgJjAM0XpO6Ythw69lF0n0I2+jiwIDAQABAoIBAEpM5VKJLfjA2qaOgzbXKcPxjJbdmpO9\
    wb53WZGT6YqcNbpKdUnjnQf8T1+sy+00tRnZ9EnOSKRcb8Xipbh/5SfvlnqDbIPFXjLhyB279D6D7r4fiCCBWSB/Y6SLTmxmel5B\
    BzIaVeHn6GAi04vO51EEXLjxOg2uCJyfuDasAo45X/S5rVTxqjqPLJjksav6ma2o+XJeg4OQIb0wZYmn9aP4IIZJN3Zol71pdVb3\
    +rIrkDlY86KsCuy5fq9zBp0QBlNknn8iy+Q2eYuZ0ylWJsiSOdobFh6J4vXKF7Xb1JhjHsNP0AeUUL6PKG883eiCqCVXLqpZNNT1\
    MZIFPRTtiBECgYEA8I2pixb7E2Se8Lsn148fG+n0jrcIIqy/0AVgMImyh0oSM4+HyF9YmwWIzQqOnKLuesu8z9iK3owytngcswPw\
    NrXhYo5xWvbvLtIFCaadjEWmEYAj9a1dq5SBjZ4MOlKzGxUrpfd2hpkdK3oSpR+oAGVYr3HzKjBQxUYGD2Tx5FECgYEAwT47iSNZ\
    1mjF96U+nhVFO8lTbeq2P8p6g5Rjv4dUYuaacX+03/1Xe9zs1SEvdYessrEb1GNV3GsNe9FjQxvj9g98NCiu6MWu5iCDMjWabZVu\
    8gGPmwO3s32JrcxKYKL7UZwXiVLt6uNCIjTsAUDYQqVPl+bA73TDhP6xgjbq3xsCf3Gyg3A6bHG+HWGrFCnOe+W1ruHFoRLCk+a+\
    o7hNXRSU7gVw0bzjU/3xn7dKRh3C5PUlVxjmQLzvhwi3vNjgA6nYTa9HpExaarK2kar+FXk3ckbTSivUxXFTv+gvy5fFfuJOH1NS\
    o7L6q87g4+8oB0AopsJGGajXLVYQwsyD6dECgYEAn9me3f5EHjxlJkmm1pW5w47yWIZDY9lWJunk6VZE09r1/tUpBfBHIcrKjjL5\
    Uzt7/ATNhI73Q3G6oaW/eo/jrnN4xpywsxRzbSGP5US6DdQDBmWMKSqWFv/Nl9rZ2752Ljf0sD/NVvPOjQVCBHdjbR3aDUlwZ6Qq\
    6CTXKWPMPekCgYAvuAtfvFR9e/9EPEyrJXGGIhPchatCNnuRye1vdV2cL6MC3xLiDJ7mO0y0PfmVXTUxM+ficEASbBT5gQ6fLv7S\
    LWZXUmbnMbXnnYwshwZduZ7ioXydNHApuDYrru7kPYLxhvx0+NdaGb4h8cEizdloky+sm3qfqjmhP2GKdINX2g==";

type Fields = HashMap<String, String>;
type Shared = Arc<Mutex<Grants>>;

pub struct Issuer {
    pub site: Site,
    grants: Shared,
}

#[derive(Default)]
pub struct Grants {
    origin: String,
    /// Each request to authorize. The last has the open code.
    pub authorizations: Vec<Fields>,
    has_open_code: bool,
    /// The number of the tokens that are valid. 0 if none are.
    pub current: usize,
    pub issued: usize,
    /// How often a refresh token came that was not the valid one.
    pub reuses: usize,
    /// The seconds that the first access token lasts. Later ones last an hour.
    pub first_lifetime: Option<u64>,
    /// These replace claims of the ID token, or fields of the token response.
    pub forged_claims: Value,
    pub forged_fields: Value,
    pub is_down: bool,
}

impl Issuer {
    pub fn start() -> Self {
        let grants = Shared::default();
        let routes = Router::new()
            .route("/api/accounts/oauth/token", post(token))
            .route("/api/accounts/oauth/revoke", post(revoke))
            .route("/.well-known/jwks.json", get(keys));
        let site = Site::start(routes.with_state(grants.clone()));
        grants.lock().unwrap().origin = site.origin.clone();
        Self { site, grants }
    }

    pub fn grants(&self) -> MutexGuard<'_, Grants> {
        self.grants.lock().unwrap()
    }

    /// Does what the user's consent does, and returns the address to which the browser is sent.
    pub fn authorize(&self, url: &str) -> Url {
        let uri: Uri = url.parse().unwrap();
        let asked = fields(uri.query().unwrap());
        assert_eq!(uri.path(), "/api/accounts/authorize");
        assert_eq!([&asked["response_type"], &asked["code_challenge_method"]], ["code", "S256"]);
        assert!(
            asked["ext_agent_host_id"].starts_with("urn:uuid:")
                && asked["redirect_uri"].starts_with("http://127.0.0.1:")
        );
        let is_first = asked["client_id"] == "dynamic_agent_client";
        assert!(
            is_first == asked.contains_key("agent_name_hint") && (is_first || asked["client_id"] == CLIENT)
        );

        let mut callback = Url::parse(&asked["redirect_uri"]).unwrap();
        callback.query_pairs_mut().extend_pairs([("code", "the-code"), ("state", &asked["state"])]);
        callback.query_pairs_mut().extend_pairs(is_first.then_some(("client_id", CLIENT)));
        let mut grants = self.grants();
        grants.authorizations.push(asked);
        grants.has_open_code = true;
        callback
    }
}

pub fn access_token(number: usize) -> String {
    format!("made-up-access-token-{number}")
}

pub fn refresh_token(number: usize) -> String {
    format!("made-up-refresh-token-{number}")
}

fn fields(form: &str) -> Fields {
    Url::parse(&format!("form:?{form}")).unwrap().query_pairs().into_owned().collect()
}

async fn token(State(grants): State<Shared>, form: String) -> (StatusCode, String) {
    // Requests that race all arrive before the first is answered.
    tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    let (mut grants, form) = (grants.lock().unwrap(), fields(&form));
    if grants.is_down {
        return (StatusCode::SERVICE_UNAVAILABLE, String::new());
    }
    let asked = grants.authorizations.last().unwrap().clone();
    let is_granted = if form["grant_type"] == "authorization_code" {
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, form["code_verifier"].as_bytes()));
        std::mem::take(&mut grants.has_open_code)
            && [&form["code"], &challenge, &form["redirect_uri"]]
                == ["the-code", &asked["code_challenge"], &asked["redirect_uri"]]
    } else {
        let is_current = form["refresh_token"] == refresh_token(grants.current);
        grants.reuses += usize::from(!is_current);
        is_current && !form.contains_key("scope")
    };
    if !is_granted || form["client_id"] != CLIENT || form["resource"] != asked["resource"] {
        return (StatusCode::BAD_REQUEST, json!({"error": "invalid_grant"}).to_string());
    }
    grants.issued += 1;
    grants.current = grants.issued;
    let claims = json!({"iss": grants.origin, "aud": [CLIENT], "nonce": asked["nonce"], "email": "user@example.com",
        "exp": chrono::Utc::now().timestamp() + 3_600});
    let answer = json!({"access_token": access_token(grants.current), "refresh_token": refresh_token(grants.current),
        "id_token": sign(&overlay(claims, &grants.forged_claims)), "scope": asked["scope"],
        "expires_in": grants.first_lifetime.take().unwrap_or(3_600)});
    (StatusCode::OK, overlay(answer, &grants.forged_fields).to_string())
}

async fn revoke(State(grants): State<Shared>, form: String) {
    let (mut grants, form) = (grants.lock().unwrap(), fields(&form));
    if form["token"] == refresh_token(grants.current) && form["client_id"] == CLIENT {
        grants.current = 0;
    }
}

async fn keys() -> String {
    let RsaPublicKeyComponents::<Vec<u8>> { n, e } = signing_key().public().into();
    let [n, e] = [n, e].map(|number| BASE64_URL_SAFE_NO_PAD.encode(number));
    json!({"keys": [{"kty": "RSA", "n": n, "e": e}]}).to_string()
}

fn overlay(mut object: Value, changes: &Value) -> Value {
    object.as_object_mut().unwrap().extend(changes.as_object().cloned().unwrap_or_default());
    object
}

fn signing_key() -> RsaKeyPair {
    RsaKeyPair::from_der(&BASE64_STANDARD.decode(SIGNING_KEY).unwrap()).unwrap()
}

fn sign(claims: &Value) -> String {
    let signed = [&json!({"alg": "RS256"}), claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let mut signature = [0; 256];
    signing_key()
        .sign(&RSA_PKCS1_SHA256, &ring::rand::SystemRandom::new(), signed.as_bytes(), &mut signature)
        .unwrap();
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}
