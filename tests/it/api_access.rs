//! Who may use the HTTP API, and what it keeps to itself.

use crate::support::*;

fn bearer(token: &str) -> String {
    format!("Bearer {token}")
}

#[test]
fn every_described_route_wants_a_token_with_its_scope() {
    let rig = Rig::new(steps([]));
    let api = rig.api();
    let tokens = ["runs:read", "runs:write", "approve"].map(|scope| (scope, bearer(&rig.token(&[scope]))));
    let description = api.get("/openapi.json");
    let mut checked = 0;
    for (path, methods) in description["paths"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(path, _)| *path != "/healthz" && !path.contains("hooks"))
    {
        for (method, operation) in methods.as_object().unwrap() {
            let request = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            assert_eq!(api.send(&request, &[("Authorization", "")], "").problem().0, 401, "{request}");
            let scopes = operation["security"].to_string();
            assert!(method == "get" || path.contains("sign-") || !scopes.contains("runs:read"), "{request}");
            for (scope, token) in tokens.iter().filter(|_| !scopes.contains("[]")) {
                let status = api.send(&request, &[("Authorization", token)], "").status;
                assert_eq!(status != 403, scopes.contains(scope), "{request} with {scope}");
                checked += 1;
            }
        }
    }
    assert!(checked > 80);
    assert_eq!(description["paths"]["/v1/inbox/{id}"]["post"]["security"], json!([{"token": ["approve"]}]));
}

#[test]
fn revoking_a_token_ends_its_streams() {
    let rig = Rig::new(steps([]));
    let api = rig.api();
    api.run_until("completed");
    let mut stream = api.send("GET /v1/sessions/s/events", &[], "");
    stream.turn();
    assert!(rig.stored_copies(&api.token).is_empty());
    rig.run(&["token", "revoke", rig.listing(&["token", "list"])[0]["name"].as_str().unwrap()]);
    assert!(stream.next_event().is_none());
    assert_eq!(api.send("GET /v1/sessions", &[], "").status, 401);
}

#[test]
fn a_sign_in_code_opens_nothing_else_and_works_once() {
    let rig = Rig::new(steps([]));
    let api = rig.api();
    let code = bearer(rig.run(&["web"]).out.trim().split("#code=").nth(1).unwrap());
    let with = |credential: &str, request: &str| api.send(request, &[("Authorization", credential)], "");
    assert_eq!(with(&code, "GET /v1/server").status, 401);
    assert_eq!(with(&bearer(&rig.token(&["runs:read"])), "POST /v1/sign-in").status, 409);
    let token = bearer(with(&code, "POST /v1/sign-in").success()["token"].as_str().unwrap());
    assert_eq!(with(&code, "POST /v1/sign-in").status, 401);
    with(&token, "POST /v1/sign-out").success();
    assert_eq!(with(&token, "GET /v1/server").status, 401);
}

#[test]
fn another_sites_name_or_page_is_refused() {
    let rig = Rig::new(steps([]));
    let api = rig.api_with(&["--public-url", "https://Hakase.example.test/"]);
    let status = |headers: &[(&str, &str)]| api.send("GET /v1/sessions", headers, "").status;
    for host in ["evil.test", "localhost.evil.test", "127.0.0.1.evil.test:80", ""] {
        assert_eq!(status(&[("Host", host)]), 403, "{host}");
    }
    for origin in ["http://evil.test", "null", "http://127.0.0.1:1", "http://hakase.example.test"] {
        assert_eq!(status(&[("Origin", origin)]), 403, "{origin}");
    }
    assert_eq!(status(&[("Host", "localhost:9"), ("Origin", "http://localhost:9")]), 200);
    assert_eq!(status(&[("Host", "hakase.example.test"), ("Origin", "https://hakase.example.test")]), 200);
    assert_eq!(status(&[("Origin", "https://hakase.example.test")]), 200);
}

#[test]
fn a_request_names_only_the_servers_workspaces() {
    let rig = Rig::new(steps([]));
    rig.write("../second/file", "");
    rig.write("inner/file", "");
    let api = rig.api_with(&["--workspace", ".", "--workspace", "../second"]);
    for folder in
        [rig.root.clone(), rig.work.join("inner"), rig.work.join(".."), rig.root.join("absent"), ".".into()]
    {
        for route in ["/v1/sessions", "/v1/jobs"] {
            let refusal = api.try_post(route, json!({"prompt": "go", "workspace": folder}));
            assert_eq!(refusal.problem(), (403, "workspace".to_owned()), "{folder:?}");
        }
        assert_eq!(
            api.send(&format!("GET /v1/knowledge?workspace={}", folder.display()), &[], "").status,
            403
        );
    }
    let session = api.post("/v1/sessions", json!({"prompt": "go", "workspace": rig.root.join("second/")}));
    assert_eq!(session["workspace"], json!(rig.root.join("second")));
}

#[test]
fn no_file_is_served_that_lies_outside_or_holds_a_secret() {
    let rig = Rig::new(steps([]));
    rig.write("../outside", "private");
    rig.write(".env", "PASSWORD=private");
    rig.write("copy", KEY);
    rig.sh("ln -s ../outside link; mkfifo pipe");
    let api = rig.api();
    api.run_until("completed");
    let outside = rig.root.join("outside").display().to_string();
    for path in ["../outside", "..%2Foutside", &outside, "link", ".env", "copy", "pipe", ".", "%00"] {
        let (status, _) = api.send(&format!("GET /v1/sessions/s/files/{path}"), &[], "").problem();
        assert!(status == 404 || status == 422, "{path}: {status}");
    }
}

#[test]
fn an_agent_gets_no_token_and_cannot_answer_a_request() {
    let program = env!("CARGO_BIN_EXE_hakase");
    let rig = Rig::new(steps([])).configured(json!({"sandbox": {"mode": "off"}}));
    let token = rig.token(&[]);
    let lines = ["token create mine", "token list", "web", "serve --listen 0", "inbox approve 1-abc"];
    let commands = lines.map(|line| exec(&format!("HAKASE_HOME={} {program} {line}", rig.home.display())));
    rig.script(steps([together(commands.into_iter().chain([exec("echo [$HARMLESS]")]))]));
    let results = rig.results_with(&[("HARMLESS", &token)]);
    results[..lines.len()].iter().for_each(|result| has(result, &["an agent cannot run it"]));
    has(&results[lines.len()], &["[]"]);
}

#[test]
fn a_token_that_can_only_write_runs_no_command_unasked_and_reads_no_answer() {
    let rig = Rig::new(steps([]));
    let api = rig.api();
    api.run_until("completed");
    let writer = format!("Bearer {}", rig.token(&["runs:write"]));
    let post = |path: &str, body: Value| {
        api.send(&format!("POST {path}"), &[("Authorization", &writer)], &body.to_string())
    };
    assert_eq!(post("/v1/sessions", json!({"prompt": "go", "limits": {"verify": "true"}})).problem().0, 403);
    for field in ["each", "if_changed"] {
        assert_eq!(
            post("/v1/jobs", json!({"schedule": "@daily", "prompt": "go", field: "ls"})).problem().0,
            403
        );
    }
    assert_eq!(post("/v1/sessions/s/fork", json!({})).success()["answer"].as_str().unwrap_or_default(), "");
}

#[test]
fn a_session_in_another_folder_cannot_be_steered_and_gives_no_files() {
    let rig = Rig::new(steps([]));
    rig.write("../other/private.txt", "x");
    rig.sh("cd ../other && $0 run go --session other");
    let api = rig.api();
    assert_eq!(api.try_post("/v1/sessions/other/messages", json!({"text": "more"})).problem().0, 403);
    assert_eq!(api.send("GET /v1/sessions/other/files/private.txt", &[], "").problem().0, 403);
    assert_eq!(rig.request_count(), 1);
}

#[test]
fn a_repeated_request_adds_one_job() {
    let rig = Rig::new(steps([]));
    let api = rig.api();
    let add = || {
        api.send("POST /v1/jobs", &[("Idempotency-Key", "k")], r#"{"schedule": "@daily", "prompt": "go"}"#)
            .success()
    };
    assert_eq!(add()["id"], add()["id"]);
    assert_eq!(rig.listing(&["cron", "list"]).len(), 1);
}
