//! Signing in with ChatGPT, and running on its plan.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::*;
use reqwest::Url;

use crate::support::issuer::{Issuer, access_token, refresh_token};
use crate::support::*;

/// Starts `login`, with a pipe named `typed` for its input, and has the user consent.
fn begin(rig: &Rig, issuer: &Issuer) -> (Running, Url) {
    let flags = format!("--issuer {} --resource {}", issuer.site.origin, rig.url());
    let login = rig.shell(&format!("rm -f typed; mkfifo typed; exec \"$0\" login chatgpt {flags} <> typed"));
    wait_for("the address", || login.printed().err.contains("Paste"));
    let printed = login.printed().err;
    (login, issuer.authorize(printed.lines().find(|line| line.starts_with("http")).unwrap()))
}

fn browse(url: &Url) -> String {
    let (mut stream, mut page) = (TcpStream::connect(url.authority()).unwrap(), String::new());
    write!(stream, "GET {}?{} HTTP/1.1\r\nHost: x\r\n\r\n", url.path(), url.query().unwrap()).unwrap();
    stream.read_to_string(&mut page).unwrap();
    page
}

fn log_in(rig: &Rig, issuer: &Issuer, code: i32) -> Printed {
    let (login, callback) = begin(rig, issuer);
    browse(&callback);
    login.finish(code)
}

fn signed_in(rig: Rig, first_lifetime: u64) -> (Rig, Issuer) {
    let (rig, issuer) = (rig.unconfigured(), Issuer::start());
    issuer.grants().first_lifetime = Some(first_lifetime);
    has(&log_in(&rig, &issuer, 0).out, &["Signed in as user@example.com", "Try it"]);
    (rig, issuer)
}

#[test]
fn a_sign_in_is_all_that_a_run_needs_and_its_requests_keep_the_plans_rules() {
    let (rig, issuer) = signed_in(Rig::new(steps([exec("cat seen")])), 3_600);
    rig.write("seen", format!("{} {}", access_token(1), refresh_token(1)));
    rig.write("config.json", json!({"max_output_tokens": 500}).to_string());
    has(&rig.results()[0], &["[secret hidden] [secret hidden]"]);
    let last = rig.last();
    assert_eq!((last.wire, last.key()), (Wire::Responses, Some(access_token(1).as_str())));
    assert!(last.body.get("max_output_tokens").is_none());
    assert_eq!(last.history()[1]["namespace"], last.body["tools"][0]["name"]);

    let file = rig.home.join("keys/chatgpt.json");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);
    assert_eq!((rig.stored_copies(&refresh_token(1)), issuer.grants().issued), (vec![file], 1));
}

#[test]
fn no_setting_sends_the_token_to_another_server() {
    let ((rig, _issuer), other) = (signed_in(Rig::new(steps([])), 3_600), Rig::new(steps([])));
    rig.write("config.json", json!({"provider": "chatgpt", "base_url": other.url()}).to_string());
    rig.results();
    assert_eq!((rig.request_count(), other.request_count()), (1, 0));
}

#[test]
fn over_ssh_the_address_is_pasted_and_one_with_another_state_is_not_taken() {
    let (rig, issuer) = (Rig::new(steps([])), Issuer::start());
    let (login, callback) = begin(&rig, &issuer);
    let forged = Url::parse(&callback.as_str().replace("state=", "state=x")).unwrap();
    let _idle = TcpStream::connect(callback.authority()).unwrap();
    assert!(browse(&forged).starts_with("HTTP/1.1 400"));
    rig.write("typed", format!("{forged}\n"));
    wait_for("the complaint", || login.printed().err.contains("not where this sign-in ended"));
    assert_eq!(issuer.grants().issued, 0);

    rig.write("typed", format!(" {callback}\r\n"));
    has(&login.finish(0).out, &["Signed in", "hakase setup --provider chatgpt"]);
    let models =
        json!([{"slug": "plan-model", "visibility": "list"}, {"slug": "hidden", "visibility": "hide"}]);
    rig.serve("/v1/models", http(200, json!({"models": models})));
    rig.run(&["setup", "--provider", "chatgpt", "--model", "plan-model"]);
    assert_eq!(rig.listing(&["models"]).len(), 1);
    rig.results();
    assert_eq!((rig.last().model.as_str(), rig.last().key()), ("plan-model", Some(access_token(1).as_str())));
}

#[test]
fn an_id_token_or_a_grant_that_is_not_ours_is_refused() {
    let unsigned =
        [json!({"alg": "none"}), json!({})].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()) + ".");
    let cases = [
        (json!({"nonce": "other"}), json!({}), "another sign-in"),
        (json!({"aud": "other"}), json!({}), "another client"),
        (json!({"iss": "https://example.com"}), json!({}), "another issuer"),
        (json!({"exp": 1}), json!({}), "expired"),
        (json!({}), json!({"id_token": unsigned.concat()}), "not signed"),
        (json!({}), json!({"scope": "openid email"}), "use your ChatGPT plan"),
    ];
    let (rig, issuer) = (Rig::new(steps([])).configured(json!({"provider": "chatgpt"})), Issuer::start());
    for (claims, fields, problem) in cases {
        issuer.grants().forged_claims = claims;
        issuer.grants().forged_fields = fields;
        has(&log_in(&rig, &issuer, 1).err, &[problem]);
        has(&rig.start(&["run", "go"]).finish(2).err, &["hakase login chatgpt"]);
    }
}

#[test]
fn processes_that_find_the_token_old_together_refresh_it_once() {
    let (rig, issuer) = signed_in(Rig::new(steps([])), 1);
    let runs: Vec<Running> = (0..5).map(|_| rig.start(&["run", "go"])).collect();
    runs.into_iter().for_each(|run| drop(run.finish(0)));
    assert!(rig.requests().iter().all(|request| request.key() == Some(&access_token(2))));
    let grants = issuer.grants();
    assert_eq!((grants.issued, grants.reuses), (2, 0));
}

#[test]
fn a_refused_token_is_refreshed_an_outage_keeps_the_sign_in_and_a_revoked_one_says_what_to_do() {
    let (rig, issuer) = signed_in(Rig::new(steps([])), 3_600);
    rig.write("config.json", json!({"retry": {"base_delay_ms": 1, "max_attempts": 2}}).to_string());
    rig.script(
        |request| if request.key() == Some(&access_token(1)) { refusal(401, "expired") } else { say("DONE") },
    );
    issuer.grants().is_down = true;
    rig.start(&["run", "go", "--session", "s"]).finish(3);
    issuer.grants().is_down = false;
    rig.run(&["resume", "s"]);

    issuer.grants().current = 0;
    rig.script(in_turn([refusal(401, "expired")]));
    has(&rig.start(&["run", "more", "--session", "s"]).finish(1).err, &["has ended", "hakase login chatgpt"]);
    log_in(&rig, &issuer, 0);
    assert_eq!(rig.run(&["resume", "s"]).out, "DONE\n");
}

#[test]
fn a_sign_out_revokes_and_removes_the_tokens_and_the_next_sign_in_is_the_same_client() {
    let (rig, issuer) = signed_in(Rig::new(steps([])), 3_600);
    has(&rig.run(&["logout"]).out, &["Signed out"]);
    assert!(issuer.grants().current == 0 && rig.stored_copies(&refresh_token(1)).is_empty());
    has(&rig.run(&["logout", "chatgpt"]).err, &["not signed in"]);

    log_in(&rig, &issuer, 0);
    let asked = issuer.grants().authorizations.clone();
    assert_eq!(
        [&asked[1]["client_id"], &asked[1]["ext_agent_host_id"]],
        ["oaiapp_test", &asked[0]["ext_agent_host_id"]]
    );
    assert!(["state", "nonce", "code_challenge"].iter().all(|name| asked[0][*name] != asked[1][*name]));
}

#[test]
fn the_plans_limit_pauses_the_session_and_the_daemon_goes_on_when_it_lifts() {
    let error = json!({"code": "subscription_sharing_usage_limit_exceeded", "message": "Limit reached"});
    let in_stream = stream([json!({"type": "response.failed", "response": {"error": error}})]);
    let (rig, _issuer) = signed_in(Rig::new(in_turn([http(429, json!({"error": error})), in_stream])), 3_600);
    std::fs::write(rig.home.join("config.json"), json!({"retry": {"base_delay_ms": 1}}).to_string()).unwrap();
    has(&rig.start(&["run", "go", "--session", "s"]).finish(3).err, &["chatgpt.com/settings/usage"]);
    assert_eq!(rig.request_count(), 1);

    let _daemon = rig.start(&["daemon"]);
    wait_for("the session to complete", || rig.status() == "completed");
    assert_eq!(rig.request_count(), 3);
}
