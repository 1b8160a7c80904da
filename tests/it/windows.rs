//! Finding a model's window.

use crate::support::*;

#[test]
fn each_servers_overflow_is_recognised_with_the_window_that_it_names() {
    let llama = json!({"error": {"code": 400, "type": "exceed_context_size_error", "n_prompt_tokens": 9000, "n_ctx": 4096}});
    let cases = [
        (http(400, llama), "of 4096"),
        (http(400, json!({"error": {"code": "context_length_exceeded"}})), ""),
        (refusal(400, "Your input exceeds the context window of this model."), ""),
        (refusal(400, "Input tokens exceed the configured limit of 272,000 tokens."), "of 272000"),
        (
            http(400, r#"{"error":{"message":"prompt is too long: 210000 tokens \u003e 200000 maximum"}}"#),
            "of 200000",
        ),
        (
            refusal(400, "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000"),
            "of 200000",
        ),
        (http(413, "too large"), ""),
        (
            refusal(
                400,
                "The input token count (2000000) exceeds the maximum number of tokens allowed (1048576).",
            ),
            "of 1048576",
        ),
        (refusal(400, "This model's maximum context length is 16000 tokens. You sent 20000."), "of 16000"),
        (refusal(400, "Please reduce the length of the messages or completion."), ""),
        (
            http(
                400,
                json!({"message": "Prompt contains 40000 tokens, too large for model with 32768 maximum context length"}),
            ),
            "of 32768",
        ),
        (
            http(
                200,
                json!({"error": "Trying to keep the first 5000 tokens. The model is loaded with context length of only 4096"}),
            ),
            "of 4096",
        ),
        (stream([json!({"error": {"message": "Context size has been exceeded."}})]), ""),
        (refusal(500, "the input is longer than the context length"), ""),
    ];
    for (overflow, window) in cases {
        let rig = Rig::new(in_turn([overflow]));
        let mut run = rig.start(&["run", "go"]);
        wait_for("the end", || run.exit_code().is_some());
        has(&run.printed().err, &[format!("too long for m; keeping to a window {window}").trim_end()]);
    }
}

#[test]
fn lm_studios_empty_reply_is_an_overflow_and_an_output_limit_that_overflows_is_lowered() {
    let rig = Rig::new(in_turn([exec("seq 3000"), http(200, ""), http(200, "")])).counting_tokens();
    rig.serve("/api/v0/models", http(200, json!({"data": [{"id": "m", "loaded_context_length": 50_000}]})));
    has(&rig.run(&["run", "go"]).err, &["too long", "compacted"]);

    let too_large =
        refusal(400, "'max_tokens' is too large: 8192. This model's maximum context length is 8192 tokens");
    let rig = Rig::new(
        move |request| if request.body["max_tokens"] == 8192 { too_large.clone() } else { say("DONE") },
    );
    rig.configure(json!({"max_output_tokens": 8192}));
    rig.run(&["run", "go"]);
    assert_eq!(rig.request_count(), 2);
}

#[test]
fn each_server_is_asked_for_the_window_in_its_own_way() {
    let listed = |field: &str| json!({"data": [{"id": "other", field: 1}, {"id": "m", field: 4096}]});
    let cases = [
        (Wire::Anthropic, "/v1/models/m", json!({"id": "m", "max_input_tokens": 4096})),
        (Wire::Gemini, "/v1beta/models/m", json!({"name": "models/m", "inputTokenLimit": 4096})),
        (Wire::Chat, "/v1/models", listed("max_model_len")),
        (Wire::Chat, "/v1/models", listed("context_length")),
        (Wire::Chat, "/v1/models", listed("context_window")),
        (Wire::Chat, "/v1/models", listed("max_context_length")),
        (
            Wire::Responses,
            "/v1/models",
            json!({"data": [{"id": "x.gguf", "owned_by": "llamacpp", "meta": {"n_ctx": 4096}}]}),
        ),
        (Wire::Chat, "/props", json!({"default_generation_settings": {"n_ctx": 4096}})),
        (Wire::Chat, "/api/v0/models", listed("loaded_context_length")),
    ];
    for (wire, path, page) in cases {
        let rig = Rig::new(steps([])).on(wire);
        rig.serve(path, http(200, page));
        has(&rig.run(&["doctor"]).out, &["a window of 4096 tokens"]);
    }
}

#[test]
fn a_run_learns_the_window_on_the_way() {
    let rig = Rig::new(steps([exec(HELD), exec("seq 9000")]));
    rig.serve("/props", http(200, json!({"default_generation_settings": {"n_ctx": 4096}})));
    let running = rig.start_until_held();
    wait_for("the survey", || rig.visits().contains(&"/props".to_owned()));
    rig.write("release", "");
    running.finish(0);
    assert!(rig.last().results[1].len() <= 3072);
}

#[test]
fn a_server_that_never_lists_its_models_delays_nothing_and_a_given_window_is_not_asked_for() {
    let rig = Rig::new(steps([exec("true")])).configured(json!({"context_tokens": 50_000}));
    rig.serve("/v1/models", Answer::Mute);
    rig.results();
    assert_eq!(rig.visits(), ["/api/ps"], "only whether it is Ollama");
    rig.configure(json!({}));
    rig.run(&["run", "go"]);
    assert_eq!(rig.visits(), ["/api/ps", "/api/ps", "/v1/models"]);
}
