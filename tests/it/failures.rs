//! A provider's bad day: what is retried, what fails at once, and what moves to a fallback.

use crate::support::*;

#[test]
fn a_stream_that_breaks_runs_nothing_and_shows_nothing_twice() {
    let endings = [
        "",
        "data: {\"cut",
        "data: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\",\"message\":\"Overloaded\"}}\n\n",
        "{\n  \"error\": {\"code\": 503, \"message\": \"unavailable\"}\n}",
    ];
    for (wire, ending) in WIRES.into_iter().flat_map(|wire| endings.map(|ending| (wire, ending))) {
        let broken =
            Answer::Broken(Box::new(together([say("Half."), exec("touch too-early")])), ending.into());
        let rig = Rig::new(in_turn([exec("echo once >> log"), broken, say(" ")])).on(wire);
        let printed = rig.run(&["run", "go"]);
        assert!(printed.out == "DONE\n" && !printed.err.contains("Half."), "{wire:?} {ending}");
        assert!(
            !rig.work.join("too-early").exists() && rig.words("log") == ["once"] && rig.request_count() == 4
        );
    }
}

#[test]
fn what_may_pass_is_retried() {
    let failures = [
        (Wire::Chat, http(408, "")),
        (Wire::Chat, http(409, "")),
        (Wire::Chat, http(400, "odd").header("x-should-retry", true)),
        (Wire::Chat, Answer::Mute),
        (Wire::Anthropic, http(529, "")),
        (
            Wire::Chat,
            http(
                400,
                json!({"error": {"code": "tool_use_failed", "failed_generation": "the context length"}}),
            ),
        ),
        (
            Wire::Responses,
            stream([
                json!({"type": "response.failed", "response": {"instructions": "insufficient_quota", "error": {"code": "server_error"}}}),
            ]),
        ),
        (Wire::Responses, stream([json!({"type": "error", "code": "server_error", "message": "oops"})])),
        (
            Wire::Responses,
            stream([json!({"type": "response.failed", "response": {"error": {"code": "server_error"}}})]),
        ),
        (Wire::Gemini, stream([json!({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]})])),
    ];
    for (wire, failure) in failures {
        let rig = Rig::new(in_turn([failure]));
        rig.configure_on(wire, json!({"retry": {"base_delay_ms": 1, "idle_seconds": 1}}));
        assert!(!events(&rig.run(&["run", "go", "--json"]).out, "retrying").is_empty(), "{wire:?}");
    }
}

#[test]
fn a_stream_of_nothing_but_keep_alives_is_dead_too() {
    let rig = Rig::new(in_turn([Answer::KeepAlives]))
        .configured(json!({"retry": {"base_delay_ms": 1, "idle_seconds": 1}}));
    has(&rig.run(&["run", "go"]).err, &["retry.idle_seconds"]);
}

#[test]
fn the_back_off_doubles_with_jitter() {
    let rig =
        Rig::new(|_| http(500, "")).configured(json!({"retry": {"base_delay_ms": 20, "max_attempts": 5}}));
    let out = rig.start(&["run", "go", "--json"]).finish(3).out;
    let shares: Vec<f64> = events(&out, "retrying")
        .iter()
        .zip([20., 40., 80., 160.])
        .map(|(event, usual)| event["delay_ms"].as_f64().unwrap() / usual)
        .collect();
    assert!(shares.len() == 4 && shares.iter().all(|share| (0.7..=1.25).contains(share)), "{shares:?}");
    assert!(shares.iter().any(|share| *share != shares[0]));
}

#[test]
fn what_will_not_pass_fails_at_once_with_what_to_do() {
    let error = |status, error: Value| http(status, json!({"error": error}));
    let quota =
        json!([{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}, {"retryDelay": "3s"}]);
    let cases = [
        (refusal(401, "Incorrect"), "Check the key in \"api_key\" at"),
        (error(400, json!({"message": "no", "details": [{"reason": "API_KEY_INVALID"}]})), "Check the key"),
        (http(200, json!({"error": {"message": "Invalid API key"}})), "Check the key"),
        (refusal(401, &format!("{} {KEY}", "x".repeat(480))), "x [secret hidden]…"),
        (refusal(400, "m does not support tools"), "can call tools"),
        (refusal(402, "no"), "Add credit"),
        (error(429, json!({"type": "insufficient_quota"})), "Add credit"),
        (error(429, json!({"code": "project_spend_limit_exceeded"})), "Add credit"),
        (error(429, json!({"details": {"error_code": "enforced_spend_limit_reached"}})), "Add credit"),
        (refusal(400, "Your credit balance is too low"), "Add credit"),
        (http(429, json!([{"error": {"message": "quota", "details": quota}}])), "Add credit"),
        (refusal(429, "Quota exceeded for metric: requests, limit: 0, model: m"), "Add credit"),
        (refusal(404, "no such model"), "did you mean \"model-one\""),
        (refusal(400, "modle-one is not a valid model ID"), "did you mean \"model-one\""),
        (http(302, "").header("location", "/elsewhere"), "Redirects are not followed"),
        (http(200, "<html>Sign in</html>"), "Check \"base_url\""),
        (http(500, "no").header("x-should-retry", false), "answered 500"),
        (stream([json!({"choices": [{"finish_reason": "content_filter"}]})]), "content filter"),
    ];
    for (failure, remedy) in cases {
        let rig = Rig::new(move |_| failure.clone());
        rig.serve("/v1/models", http(200, json!({"data": [{"id": "model-one"}, {"id": "unlike"}]})));
        has(&rig.start(&["run", "go", "--model", "modle-one"]).finish(1).err, &[remedy]);
        assert_eq!(rig.request_count(), 1, "{remedy}");
    }
}

#[test]
fn a_model_that_cannot_be_used_gives_way_to_the_next_and_says_so() {
    let script = steps([thoughtful(exec("true")), exec("echo 2"), exec("echo 3")]);
    let rig = Rig::new(move |request| match (request.model.as_str(), request.step) {
        ("m", 1) => refusal(402, "no credit"),
        ("gone", _) => refusal(404, "no such model"),
        _ => script(request),
    });
    let rig = rig.configured(json!({"fallback_models": ["m", "gone", "spare"]}));
    let out = rig.run(&["run", "go", "--json"]).out;
    let models: Vec<String> = rig.requests().into_iter().map(|request| request.model).collect();
    assert_eq!(models, ["m", "m", "gone", "spare", "spare", "spare"]);
    let changes = events(&out, "model_changed");
    assert_eq!(
        changes.iter().map(|change| [&change["from"], &change["to"]]).collect::<Vec<_>>(),
        [["m", "gone"], ["gone", "spare"]]
    );
    has(changes[0]["reason"].as_str().unwrap(), &["no credit"]);
}

#[test]
fn a_fallback_provider_gets_its_own_key_and_nothing_of_the_first() {
    let settings = json!({"fallback_providers": ["gemini", "anthropic"], "headers": {"x-team": "a"}, "extra_body": {"seed": 1}});
    let (rig, other) = (Rig::new(|_| http(503, "down")).configured(settings), Rig::new(steps([])));
    let variables = [("ANTHROPIC_API_KEY", "its-own-key-1"), ("ANTHROPIC_BASE_URL", other.origin())];
    let err = rig.run_with(&variables, &["run", "go"], 0).err;
    has(&err, &["cannot use \"gemini\"", "GEMINI_API_KEY", "falling back from m to claude-"]);
    let request = other.last();
    assert_eq!(
        (request.key(), request.header("x-team"), request.body.get("seed")),
        (Some("its-own-key-1"), None, None)
    );
    assert!(!format!("{:?}", request.headers).contains(KEY));
}

#[test]
fn an_outage_still_pauses_when_the_fallback_is_refused_and_a_bad_request_moves_nowhere() {
    let rig =
        Rig::new(|request| if request.model == "m" { http(503, "down") } else { refusal(404, "unknown") });
    let rig = rig.configured(json!({"fallback_models": ["spare"]}));
    has(&rig.start(&["run", "go", "--session", "s"]).finish(3).err, &["the fallback spare failed too"]);
    rig.script(|_| refusal(400, "malformed"));
    let before = rig.request_count();
    rig.start(&["resume", "s"]).finish(1);
    assert_eq!((rig.request_count(), rig.last().model.as_str()), (before + 1, "m"));
}
