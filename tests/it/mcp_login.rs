//! Signing in to an MCP server, and keeping its tokens.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;

use crate::support::*;

/// A server that is its own issuer. Each refresh token works once.
#[derive(Default)]
struct Issuer {
    /// The number of the tokens that were issued last.
    generation: usize,
    is_access_revoked: bool,
    is_refresh_revoked: bool,
}

async fn answer(
    State(issuer): State<Arc<Mutex<Issuer>>>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let origin = format!("http://{}", headers["host"].to_str().unwrap());
    let reply = |status: StatusCode, body: Value| {
        (status, [("content-type", "application/json")], body.to_string()).into_response()
    };
    let mut issuer = issuer.lock();
    let token = format!("made-up-access-{}", issuer.generation);
    let is_signed_in = !issuer.is_access_revoked
        && headers.get("authorization").is_some_and(|given| *given == format!("Bearer {token}"));
    let may_refresh =
        !issuer.is_refresh_revoked && body.contains(&format!("made-up-refresh-{}", issuer.generation));
    let body = match uri.path() {
        "/resource" => json!({"resource": format!("{origin}/mcp"), "authorization_servers": [origin]}),
        "/.well-known/oauth-authorization-server" => json!({
            "issuer": origin, "authorization_endpoint": format!("{origin}/authorize"), "token_endpoint": format!("{origin}/token"),
            "registration_endpoint": format!("{origin}/register"), "code_challenge_methods_supported": ["S256"],
        }),
        "/register" => json!({"client_id": "client", "redirect_uris": []}),
        "/token" if body.contains("code_verifier") || may_refresh => {
            *issuer = Issuer { generation: issuer.generation + 1, ..Issuer::default() };
            let number = issuer.generation;
            json!({"token_type": "Bearer", "access_token": format!("made-up-access-{number}"), "refresh_token": format!("made-up-refresh-{number}")})
        }
        "/token" => return reply(StatusCode::BAD_REQUEST, json!({"error": "invalid_grant"})),
        "/mcp" if !is_signed_in => {
            return (
                StatusCode::UNAUTHORIZED,
                [("www-authenticate", format!("Bearer resource_metadata=\"{origin}/resource\""))],
            )
                .into_response();
        }
        "/mcp" => {
            let request: Value = serde_json::from_str(&body).unwrap_or_default();
            let result = json!({
                "resultType": "complete", "ttlMs": 0, "cacheScope": "private",
            });
            let more = match request["method"].as_str() {
                Some("server/discover") => {
                    json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}})
                }
                Some("tools/list") => json!({"tools": [{"name": "who", "inputSchema": {"type": "object"}}]}),
                Some("tools/call") => {
                    json!({"content": [{"type": "text", "text": format!("you have {token}")}]})
                }
                _ => return StatusCode::METHOD_NOT_ALLOWED.into_response(),
            };
            let fields = [result, more].into_iter().flat_map(|part| part.as_object().unwrap().clone());
            json!({"jsonrpc": "2.0", "id": request["id"], "result": fields.collect::<Value>()})
        }
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    reply(StatusCode::OK, body)
}

/// Signs in as a user whose browser is on another machine, by pasting the address at which it has ended.
fn sign_in(rig: &Rig) {
    let terminal = rig.shell("mkfifo ../keys; exec \"$0\" mcp login s 0<>../keys");
    wait_for("the address", || terminal.printed().err.contains("Paste"));
    let printed = terminal.printed().err;
    let state = printed.split(['?', '&', '\n']).find(|part| part.starts_with("state=")).unwrap();
    rig.sh(&format!("echo 'http://127.0.0.1:1/callback?code=c&{state}' > ../keys; rm ../keys"));
    terminal.finish(0);
}

fn signed_in() -> (Rig, Arc<Mutex<Issuer>>, Site) {
    let issuer = Arc::new(Mutex::new(Issuer::default()));
    let site = Site::start(Router::new().fallback(answer).with_state(issuer.clone()));
    let rig = Rig::new(steps([call("mcp_s_who", json!({}))]))
        .configured(json!({"mcpServers": {"s": {"url": format!("{}/mcp", site.origin)}}}));
    assert_eq!(rig.listing(&["mcp", "list"])[0]["state"], "needs_login");
    sign_in(&rig);
    (rig, issuer, site)
}

#[test]
fn the_tokens_are_kept_like_keys_until_a_logout() {
    let (rig, issuer, _site) = signed_in();
    issuer.lock().is_access_revoked = true;
    assert_eq!(rig.results(), ["you have [secret hidden]"]);
    let [file] = &rig.stored_copies("made-up-access")[..] else { panic!("not one copy") };
    assert!(
        file.starts_with(rig.home.join("keys")) && file.metadata().unwrap().permissions().mode() & 0o77 == 0
    );
    rig.run(&["mcp", "logout", "s"]);
    assert!(rig.stored_copies("made-up-refresh").is_empty());
    has(&rig.run(&["run", "go"]).err, &["hakase mcp login s"]);
}

#[test]
fn processes_that_race_refresh_the_token_once() {
    let (rig, issuer, _site) = signed_in();
    issuer.lock().is_access_revoked = true;
    let racing: Vec<Running> = (0..4).map(|_| rig.start(&["mcp", "list", "--wait", "60"])).collect();
    for running in racing {
        has(&running.finish(0).out, &["ready"]);
    }
    assert_eq!(issuer.lock().generation, 2);
}

#[test]
fn a_revoked_sign_in_is_reported_and_can_be_made_again() {
    let (rig, issuer, _site) = signed_in();
    *issuer.lock() = Issuer { generation: 1, is_access_revoked: true, is_refresh_revoked: true };
    has(&rig.run(&["doctor"]).out, &["s needs a sign-in", "hakase mcp login s"]);
    sign_in(&rig);
    has(&rig.results()[0], &["you have"]);
}
