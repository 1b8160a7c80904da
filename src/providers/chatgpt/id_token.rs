//! Checks that an OpenID Connect ID token comes from the issuer, and answers this sign-in.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents};
use serde_json::Value;

use crate::providers::reply_builder::{items, text};

/// How far this machine's clock may be ahead.
const CLOCK_SKEW_SECONDS: i64 = 300;

/// The claims that a token must have to belong to this sign-in.
pub struct Expected<'a> {
    pub issuer: &'a str,
    pub audience: &'a str,
    pub nonce: &'a str,
}

/// Verifies the token and returns its claims. `keys` is the issuer's key set. The error completes a sentence
/// about the token.
pub fn verify(token: &str, keys: &Value, expected: &Expected) -> Result<Value, &'static str> {
    let unreadable = "cannot be read";
    let (signed, signature) = token.rsplit_once('.').ok_or(unreadable)?;
    let (header, claims) = signed.split_once('.').ok_or(unreadable)?;
    let header = json(header).ok_or(unreadable)?;
    let claims = json(claims).ok_or(unreadable)?;

    let is_signed_by = |key: &Value| {
        let key = RsaPublicKeyComponents { n: bytes(text(&key["n"])), e: bytes(text(&key["e"])) };
        key.verify(&RSA_PKCS1_2048_8192_SHA256, signed.as_bytes(), &bytes(signature)).is_ok()
    };
    let is_for_us = |audience: &Value| audience == expected.audience;
    if header["alg"] != "RS256" || !items(&keys["keys"]).iter().any(is_signed_by) {
        Err("is not signed by the issuer")
    } else if text(&claims["iss"]).trim_end_matches('/') != expected.issuer {
        Err("names another issuer")
    } else if !is_for_us(&claims["aud"]) && !items(&claims["aud"]).iter().any(is_for_us) {
        Err("is for another client")
    } else if claims["nonce"] != expected.nonce {
        Err("answers another sign-in")
    } else if claims["exp"]
        .as_i64()
        .is_none_or(|end| end < chrono::Utc::now().timestamp() - CLOCK_SKEW_SECONDS)
    {
        Err("has expired; check this machine's clock")
    } else {
        Ok(claims)
    }
}

fn bytes(base64: &str) -> Vec<u8> {
    BASE64_URL_SAFE_NO_PAD.decode(base64).unwrap_or_default()
}

fn json(base64: &str) -> Option<Value> {
    serde_json::from_slice(&bytes(base64)).ok()
}
