//! The rules of particular hosted services, each played by a server that enforces it.

use crate::support::*;

fn chat(delta: Value, finish: &str) -> Answer {
    stream([json!({"choices": [{"delta": delta, "finish_reason": finish}]})])
}

fn chat_call(id: &str, mut delta: Value) -> Answer {
    let function = json!({"name": "system_exec", "arguments": "{\"command\":\"true\"}"});
    delta["tool_calls"] = json!([{"index": 0, "id": id, "function": function}]);
    chat(delta, "tool_calls")
}

fn gemini(parts: Value, reason: &str, input: u64, output: u64) -> Answer {
    let candidate = json!({"content": {"parts": parts}, "finishReason": reason, "continuationToken": "more"});
    let usage = json!({"promptTokenCount": input, "candidatesTokenCount": output});
    stream([json!({"candidates": [candidate], "usageMetadata": usage})])
}

fn claude(content: Value, reason: &str) -> Answer {
    let details = (reason == "refusal").then(|| json!({"explanation": "It looked like malware."}));
    http(200, json!({"type": "message", "content": content, "stop_reason": reason, "stop_details": details}))
}

fn responses(output: Value, usage: Value) -> Answer {
    stream([json!({"type": "response.completed", "response": {"output": output, "usage": usage}})])
}

fn replies(request: &Request) -> impl Iterator<Item = &Value> {
    request.history().iter().filter(|message| message["role"] == "assistant")
}

fn output_limit(request: &Request) -> Option<u64> {
    let fields =
        ["/max_tokens", "/max_completion_tokens", "/max_output_tokens", "/generationConfig/maxOutputTokens"];
    fields.iter().find_map(|field| request.body.pointer(field)?.as_u64())
}

fn spent(rig: &Rig) -> Value {
    events(&rig.run(&["run", "go", "--json"]).out, "finished")[0]["spent"].clone()
}

#[test]
fn deepseek_gets_reasoning_content_on_every_reply_even_those_of_another_model() {
    let rig = Rig::new(steps([]));
    rig.run(&["run", "go", "--session", "s", "--model", "other"]);
    rig.script(|request| match request.step {
        _ if replies(request).any(|reply| reply["reasoning_content"].is_null()) => {
            refusal(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")
        }
        1 => chat_call("a", json!({"reasoning_content": "Run it."})),
        _ => chat(json!({"content": "Done.", "reasoning_content": "Answer."}), "stop"),
    });
    (0..2).for_each(|_| drop(rig.results()));
    let last = rig.last();
    assert_eq!(
        Vec::from_iter(replies(&last).map(|reply| &reply["reasoning_content"])),
        ["", "Run it.", "Answer."]
    );
}

#[test]
fn reasoning_in_the_open_goes_back_with_its_calls() {
    let rig = Rig::new(steps([chat_call("a", json!({"reasoning": "Run it."}))]));
    rig.results();
    assert_eq!(rig.last().history()[2]["reasoning"], "Run it.");

    let reasoning = json!({"type": "reasoning", "id": "r1", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]});
    let call = json!({"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"});
    let rig = Rig::new(steps([responses(json!([reasoning, call]), json!({}))])).on(Wire::Responses);
    rig.results();
    assert_eq!(rig.last().history()[1], reasoning);
}

#[test]
fn a_long_call_id_stays_joined_to_its_signature() {
    let id = "tool_search_knowledge_0123456789abcdefghij";
    let details =
        json!([{"type": "reasoning.encrypted", "id": id, "data": "c2ln", "signature": "signed/Chat/m/"}]);
    let rig = Rig::new(steps([chat_call(id, json!({"reasoning_details": details}))]));
    rig.results();
    let last = rig.last();
    let [reply, result] = [2, 3].map(|at| &last.history()[at]);
    assert_eq!(
        [&reply["tool_calls"][0]["id"], &reply["reasoning_details"][0]["id"], &result["tool_call_id"]],
        [id; 3]
    );
}

#[test]
fn the_output_limit_is_left_to_the_server_where_the_wire_allows() {
    for (wire, limit) in WIRES.into_iter().zip([None, None, Some(64_000), None]) {
        let rig = Rig::new(steps([])).on(wire);
        rig.results();
        assert_eq!(output_limit(&rig.last()), limit, "{wire:?}");
    }
}

#[test]
fn gemini_is_not_asked_to_continue_once_its_output_budget_is_used_up() {
    let rig = Rig::new(|request| match request.step {
        _ if request.body["continuationToken"].is_string() => refusal(400, "The output budget is used up."),
        0 => gemini(json!([{"text": "one "}]), "MAX_TOKENS", 10, 500),
        _ => say("two"),
    });
    rig.configure_on(Wire::Gemini, json!({"max_output_tokens": 500}));
    assert_eq!(rig.run(&["run", "go"]).out, "one two\n");
}

#[test]
fn a_passing_error_does_not_use_up_the_second_try_after_long_thinking() {
    let only_thinking =
        claude(json!([{"type": "thinking", "thinking": "Hm", "signature": "s"}]), "max_tokens");
    let rig = Rig::new(in_turn([refusal(529, "Overloaded"), only_thinking])).on(Wire::Anthropic);
    assert_eq!(rig.run(&["run", "go"]).out, "DONE\n");
}

#[test]
fn a_model_that_says_nothing_or_garbles_a_call_is_told_so_and_the_notice_stays() {
    let cases = [
        (Wire::Anthropic, claude(json!([]), "end_turn"), "was empty"),
        (Wire::Gemini, gemini(json!([]), "MALFORMED_FUNCTION_CALL", 10, 65_536), "smaller calls"),
    ];
    for (wire, mishap, notice) in cases {
        let (script, always) = (steps([exec("true"), thoughtful(exec("echo on"))]), mishap.clone());
        let is_stuck = move |request: &Request| request.step == 1 && request.times_told(notice) == 0;
        let rig = Rig::new(move |request| if is_stuck(request) { mishap.clone() } else { script(request) })
            .on(wire);
        assert_eq!((rig.results().len(), rig.request_count(), rig.last().times_told(notice)), (2, 4, 1));

        rig.script(move |_| always.clone());
        rig.start(&["run", "go"]).finish(3);
        assert_eq!(rig.request_count(), 4 + 3, "such replies are paid for, so only three are asked for");
    }
}

#[test]
fn an_output_limit_that_the_server_cannot_grant_is_lowered_to_the_one_that_it_names() {
    let cases = [
        (400, "max_tokens=9000 cannot be greater than max_model_len=max_total_tokens=8000.", json!(9_000)),
        (402, "This request requires more credits, or fewer max_tokens. You can only afford 8000.", json!(0)),
    ];
    for (status, words, configured) in cases {
        let fits = |request: &Request| output_limit(request).is_some_and(|limit| limit <= 8_000);
        let rig = Rig::new(move |request| if fits(request) { say("DONE") } else { refusal(status, words) });
        rig.configured(json!({"max_output_tokens": configured})).results();
    }
}

#[test]
#[ignore = "slow"]
fn each_services_overflow_leads_to_a_compaction() {
    let cases = [
        (400, "This model's maximum prompt length is 20000 but the request contains 537812 tokens.", true),
        (400, "Input length 30000 exceeds the maximum allowed input length of 20000 tokens.", true),
        (400, "Your request exceeded model token limit: 20000 (requested: 30000)", true),
        (400, "Range of input length should be [1, 20000]", true),
        (400, "prompt token count of 30000 exceeds the limit of 20000", true),
        (429, "Request too large for m on tokens per min (TPM): Limit 20000, Requested 30000.", true),
        (
            413,
            "Request too large for model `m` on tokens per minute (TPM): Limit 20000, Requested 30000",
            true,
        ),
        (400, "Input is too long for requested model.", false),
        (400, "Prompt too long", false),
        (400, "Prompt exceeds max length", false),
    ];
    for (status, words, names_window) in cases {
        let rig = Rig::new(move |request| match request.step {
            _ if request.tokens > 20_000 => refusal(status, words),
            step @ ..4 if !request.tools.is_empty() => exec(&format!("seq {step}0000 {step}3000")),
            _ => say("DONE"),
        });
        let printed = rig.counting_tokens().run(&["run", "go", "--json"]).out;
        assert!(
            !events(&printed, "compacted").is_empty() && events(&printed, "retrying").is_empty(),
            "{words}"
        );
        assert_eq!(printed.contains("window of 20000"), names_window, "{words}");
        assert_eq!(printed.contains("(TPM)"), words.contains("(TPM)"), "a limit of the account is named");
    }
}

#[test]
fn tokens_are_counted_wherever_a_service_reports_them() {
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 300});
    let reply = json!({"choices": [{"delta": {"content": "x"}, "finish_reason": "stop"}], "usage": usage});
    assert_eq!(spent(&Rig::new(steps([stream([reply])])))["output_tokens"], 291);

    let usage = json!({"input_tokens": 1_000_000, "input_tokens_details": {"cache_write_tokens": 1_000_000}});
    let rig = Rig::new(steps([responses(json!([{"type": "message", "content": [{"text": "x"}]}]), usage)]));
    rig.configure_on(
        Wire::Responses,
        json!({"prices": {"m": {"input": 10, "output": 50, "cache_write": 13}}}),
    );
    assert_eq!(spent(&rig)["cost_usd"], 13.0);

    let parts = [("CONTINUATION", 9_000, 65_536), ("STOP", 74_536, 100)];
    let parts = parts.map(|(reason, input, output)| gemini(json!([{"text": "x"}]), reason, input, output));
    let spent = spent(&Rig::new(in_turn(parts)).on(Wire::Gemini));
    assert_eq!([&spent["steps"], &spent["input_tokens"], &spent["output_tokens"]], [1, 83_536, 65_636]);
}

#[test]
fn openrouter_is_asked_to_cache_wherever_claude_may_answer() {
    for model in ["openrouter/auto", "~anthropic/claude-sonnet-latest"] {
        let rig = Rig::new(steps([exec("true")]))
            .configured(json!({"provider": "openrouter", "model_name": model}));
        rig.results();
        let [first, second] = [0, 1].map(|at| rig.requests()[at].body.clone());
        assert_eq!(first["cache_control"]["type"], "ephemeral");
        assert!(first["session_id"].is_string() && first["session_id"] == second["session_id"]);
    }
}

#[test]
fn a_refused_thinking_level_gives_way_to_the_nearest() {
    let level = "/generationConfig/thinkingConfig/thinkingLevel";
    let adaptive_only = "\"thinking.type.disabled\" is not supported. Use \"thinking.type.adaptive\" and \"output_config.effort\".";
    let cases = [
        (Wire::Anthropic, "off", adaptive_only, "/output_config/effort", json!("low")),
        (
            Wire::Anthropic,
            "high",
            "adaptive thinking is not supported on this model",
            "/thinking/budget_tokens",
            json!(16_384),
        ),
        (Wire::Gemini, "off", "Thinking level MINIMAL is not supported for this model.", level, json!("LOW")),
        (
            Wire::Gemini,
            "maximum",
            "Thinking level XHIGH is not supported for this model.",
            level,
            json!("HIGH"),
        ),
        (
            Wire::Responses,
            "off",
            "Unsupported value: 'reasoning.effort' does not support 'none'.",
            "/reasoning/effort",
            json!("low"),
        ),
        (Wire::Chat, "maximum", "Invalid value for 'reasoning_effort'.", "/reasoning_effort", json!("high")),
    ];
    for (wire, wanted, words, field, taken) in cases {
        let (script, value) = (steps([exec("true")]), taken.clone());
        let is_taken = move |request: &Request| request.body.pointer(field) == Some(&value);
        let rig =
            Rig::new(move |request| if is_taken(request) { script(request) } else { refusal(400, words) });
        rig.configure_on(wire, json!({"thinking_level": wanted}));
        rig.results();
        let later = rig.requests().into_iter().filter(|request| request.step == 1);
        assert_eq!(later.count(), 1, "{taken} is kept for the next step");
    }
}

#[test]
fn a_stream_with_counts_and_an_end_mark_needs_no_finish_reason() {
    let chunk = json!({"choices": [{"delta": {"content": "whole"}}], "usage": {"prompt_tokens": 5, "completion_tokens": 1}});
    let rig = Rig::new(steps([http(200, format!("data: {chunk}\n\ndata: [DONE]\n\n"))]));
    assert_eq!(rig.run(&["run", "go"]).out, "whole\n");
}

#[test]
fn two_generations_in_one_stream_are_not_merged() {
    let generation = |id: &str| {
        let block =
            json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": id}});
        [json!({"type": "message_start", "message": {"id": id}}), block]
    };
    let end = [
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
        json!({"type": "message_stop"}),
    ];
    let rig =
        Rig::new(in_turn([stream([generation("a"), generation("b"), end].concat())])).on(Wire::Anthropic);
    assert_eq!(rig.run(&["run", "go"]).out, "DONE\n");
}

#[test]
fn the_calls_of_a_refused_reply_do_not_run_and_the_explanation_is_shown() {
    let call =
        json!({"type": "tool_use", "id": "t", "name": "system_exec", "input": {"command": "touch ran"}});
    let rig = Rig::new(steps([claude(json!([{"type": "text", "text": "Sure."}, call]), "refusal")]))
        .on(Wire::Anthropic);
    has(&rig.start(&["run", "go"]).finish(1).err, &["It looked like malware", "content filter"]);
    assert!(!rig.work.join("ran").exists());
}

#[test]
fn google_api_key_serves_gemini_and_does_not_displace_another_vendors_key() {
    let rig = Rig::new(steps([])).unconfigured();
    let google = [("GOOGLE_API_KEY", KEY), ("GOOGLE_GEMINI_BASE_URL", rig.origin())];
    rig.run_with(&google, &["run", "go"], 0);
    assert_eq!((rig.last().wire, rig.last().key()), (Wire::Gemini, Some(KEY)));
    rig.run_with(
        &[google, [("OPENAI_API_KEY", KEY), ("OPENAI_BASE_URL", rig.url())]].concat(),
        &["run", "go"],
        0,
    );
    assert_eq!(rig.last().wire, Wire::Responses);
}

#[test]
fn a_gpt_that_refuses_to_stop_reasoning_works_on_chat_completions() {
    let rig = Rig::new(|request| match request.body["reasoning_effort"].as_str() {
        Some("none") => {
            refusal(400, "Unsupported value: 'reasoning_effort' does not support 'none' with this model.")
        }
        _ => say("DONE"),
    });
    rig.configured(json!({"provider": "openai", "openai_api": "chat", "model_name": "gpt-6.2-sol"}))
        .results();
}

/// The test's server is the proxy, so it gets the requests that name these hosts, and nothing leaves the machine.
#[test]
fn azure_bedrock_and_vertex_are_reached_and_priced_as_the_manual_sets_them_up() {
    let vertex = "/v1/publishers/google/models/gemini-3.8-flash:streamGenerateContent?alt=sse";
    let cases = [
        ("openai", "acme.openai.azure.com", "", "gpt-6.2-sol", "/openai/v1/responses", "authorization"),
        (
            "anthropic",
            "bedrock-mantle.us-east-1.api.aws",
            "/anthropic",
            "anthropic.claude-sonnet-5-6",
            "/anthropic/v1/messages",
            "authorization",
        ),
        ("gemini", "aiplatform.googleapis.com", "", "gemini-3.8-flash", vertex, "x-goog-api-key"),
    ];
    for (provider, host, base, model, path, header) in cases {
        let rig = Rig::new(steps([exec("true")]));
        let url = format!("http://{host}{base}");
        rig.configure(
            json!({"provider": provider, "base_url": url, "model_name": model, "proxy": rig.origin()}),
        );
        assert!(spent(&rig)["cost_usd"].as_f64().unwrap() > 0.0, "{host}");
        assert_eq!(rig.last().uri, format!("http://{host}{path}"));
        assert!(rig.last().header(header).unwrap().ends_with(KEY));
    }
}

#[test]
fn a_refused_key_a_spent_balance_and_an_unknown_model_each_get_one_line_and_can_be_resumed() {
    let cases = [
        (401, "Incorrect API key provided", "Check the key in"),
        (400, "Your credit balance is too low", "Add credit"),
        (404, "The model `m` does not exist", "`hakase models`"),
    ];
    for (wire, (status, words, remedy)) in WIRES.into_iter().flat_map(|wire| cases.map(|case| (wire, case))) {
        let rig = Rig::new(in_turn([refusal(status, words)])).on(wire);
        let err = rig.start(&["run", "go", "--session", "s"]).finish(1).err;
        assert!(err.lines().any(|line| line.contains(words) && line.contains(remedy)), "{err}");
        assert_eq!(rig.run(&["resume", "s"]).out, "DONE\n");
    }
}
