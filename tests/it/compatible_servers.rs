//! The ways in which OpenAI-compatible servers differ from one another.

use crate::support::*;

fn chunks(deltas: &[Value], finish: &str) -> Answer {
    let chunks = deltas.iter().map(|delta| json!({"choices": [{"delta": delta}]}));
    stream(chunks.chain([json!({"choices": [{"delta": {}, "finish_reason": finish}]})]))
}

fn calls(fragments: &[Value], finish: &str) -> Answer {
    chunks(&fragments.iter().map(|fragment| json!({"tool_calls": [fragment]})).collect::<Vec<_>>(), finish)
}

fn echo(word: &str) -> Value {
    json!({"name": "system_exec", "arguments": {"command": format!("echo {word}")}})
}

/// A server that refuses the requests for which `is_refused` holds. Returns the requests of a run of two steps.
fn refusing(settings: Value, refusal: Answer, is_refused: fn(&Request) -> bool) -> Vec<Request> {
    let script = steps([exec("true")]);
    let rig = Rig::new(move |request| if is_refused(request) { refusal.clone() } else { script(request) });
    let rig = rig.configured(settings);
    assert!(events(&rig.run(&["run", "go", "--json"]).out, "retrying").is_empty());
    assert_eq!(rig.requests().iter().filter(|request| is_refused(request)).count(), 1, "it is learnt once");
    rig.requests()
}

#[test]
fn two_calls_are_told_apart_however_the_server_numbers_them() {
    let whole = |index: Value, id: Value, word| json!({"index": index, "id": id, "function": echo(word)});
    let part = |index: u8, id: Value, name: Value, text: &str| json!({"index": index, "id": id, "function": {"name": name, "arguments": text}});
    let open = |index, id: &str| part(index, json!(id), json!("system_exec"), "{\"command\":\"echo ");
    let more = |index, text| part(index, json!(null), json!(null), text);
    let again = |index, text| part(index, json!("x"), json!("system_exec"), text);
    let cases = [
        vec![open(0, "x"), open(1, "y"), more(0, "a\"}"), more(1, "b\"}")],
        vec![open(0, "x"), more(0, "a\"}"), open(0, "y"), more(0, "b\"}")],
        vec![open(0, "x"), again(0, "a\"}"), open(1, "x"), again(1, "b\"}"), again(1, "")],
        vec![whole(json!(null), json!("x"), "a"), whole(json!(null), json!("y"), "b")],
        vec![whole(json!(0), json!("null"), "a"), whole(json!(0), json!("null"), "b")],
        vec![whole(json!(null), json!(null), "a"), whole(json!(null), json!(""), "b")],
    ];
    for fragments in cases {
        let rig = Rig::new(steps([calls(&fragments, "stop")]));
        assert_eq!(rig.results(), ["a\n[exit code 0]", "b\n[exit code 0]"], "{fragments:?}");
    }
}

#[test]
fn empty_arguments_are_an_empty_object_unless_the_output_limit_cut_them() {
    let bare = [json!({"index": 0, "id": "a", "function": {"name": "system_exec", "arguments": ""}})];
    let rig = Rig::new(steps([calls(&bare, "tool_calls"), calls(&bare, "length")]));
    let results = rig.results();
    has(&results[0], &["missing field `command`"]);
    has(&results[1], &["cut off"]);
    assert_eq!(rig.last().history()[2]["tool_calls"][0]["function"]["arguments"], "{}");
}

#[test]
fn thinking_is_kept_apart_in_each_of_its_forms() {
    let forms = [
        vec![json!({"reasoning_content": "hm", "reasoning": "hm"}), json!({"content": "yes"})],
        vec![json!({"reasoning": "hm", "content": null}), json!({"content": "yes"})],
        vec![
            json!({"content": [{"type": "thinking", "thinking": [{"text": "hm"}]}, {"type": "text", "text": "yes"}]}),
        ],
        vec![json!({"content": "<th"}), json!({"content": "ink>hm</thi"}), json!({"content": "nk>\n\nyes"})],
        vec![json!({"content": "hm\n</think>"}), json!({"content": "yes"})],
        vec![json!({"reasoning": "hm"}), json!({"refusal": "yes"})],
    ];
    for deltas in forms {
        let out = Rig::new(steps([chunks(&deltas, "stop")])).run(&["run", "go", "--json"]).out;
        assert_eq!(
            [&events(&out, "thinking")[0]["text"], &events(&out, "finished")[0]["text"]],
            ["hm", "yes"],
            "{deltas:?}"
        );
    }
}

#[test]
fn a_reply_that_is_not_streamed_and_usage_in_other_places_are_read() {
    let choices = json!([{"message": {"content": "whole"}, "finish_reason": "stop"}]);
    let usage = json!({"prompt_tokens": 9, "prompt_cache_hit_tokens": 8, "completion_tokens": 1});
    for body in
        [json!({"choices": choices, "usage": usage}), json!({"choices": choices, "x_groq": {"usage": usage}})]
    {
        let out = Rig::new(steps([http(200, format!("{body:#}"))])).run(&["run", "go", "--json"]).out;
        assert_eq!(
            (&events(&out, "finished")[0]["text"], &events(&out, "usage")[0]["cached_tokens"]),
            (&json!("whole"), &json!(8))
        );
    }
}

#[test]
fn an_error_under_200_and_a_call_that_the_server_could_not_parse_are_retried() {
    let failures = [
        stream([json!({"error": {"code": 502, "message": "upstream"}})]),
        stream([json!({"error": "out of memory"})]),
        stream([json!({"choices": [{"delta": {"content": "half"}, "finish_reason": "error"}]})]),
        stream([
            json!({"choices": [{"finish_reason": "stop", "delta": {"content": "x"}}], "x_groq": {"error": "over capacity"}}),
        ]),
        http(200, json!({"error": "model is loading"})),
        http(200, "error: {\"code\":503,\"message\":\"busy\"}\n\n"),
        http(200, ""),
        http(400, json!({"error": {"code": "tool_use_failed", "message": "Failed to call a function"}})),
        Answer::Broken(Box::new(say("half")), "data: [DONE]\n\n".into()),
    ];
    for failure in failures {
        let out = Rig::new(in_turn([failure])).run(&["run", "go", "--json"]).out;
        assert_eq!(
            (events(&out, "retrying").len(), &events(&out, "finished")[0]["text"]),
            (1, &json!("DONE")),
            "{out}"
        );
    }
}

#[test]
fn the_output_limit_goes_in_the_field_that_the_server_takes() {
    let unsupported =
        refusal(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.");
    let requests =
        refusing(json!({"max_output_tokens": 500}), unsupported, |request| request.body["max_tokens"] == 500);
    assert_eq!(requests[2].body["max_completion_tokens"], 500);

    let too_large =
        refusal(400, "max_tokens is too large: 9000. This model supports at most 4096 completion tokens");
    let settings = json!({"loop_guard": {"max_output_tokens": 9000}});
    assert_eq!(
        refusing(settings, too_large, |request| request.body["max_tokens"] == 9000)[2].body["max_tokens"],
        4096
    );
}

#[test]
fn mistral_gets_no_unknown_field_and_no_user_after_a_result() {
    let detail = json!({"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]});
    let unknown = http(422, json!({"object": "error", "message": detail}));
    refusing(json!({}), unknown, |request| request.body.get("stream_options").is_some());

    let rig = Rig::new(|request| {
        let roles: Vec<&Value> = request.history().iter().map(|message| &message["role"]).collect();
        match request.step {
            0 => exec(HELD),
            _ if roles
                .windows(2)
                .any(|pair| pair[0] != "assistant" && pair[0] != "system" && pair[1] == "user") =>
            {
                http(400, json!({"object": "error", "message": "Unexpected role 'user' after role 'tool'"}))
            }
            _ => say("DONE"),
        }
    });
    rig.start_until_held().kill();
    ["one", "two"].iter().for_each(|text| drop(rig.run(&["send", "s", text])));
    rig.run(&["resume", "s", "--model", "mistral"]);
    has(&rig.last().said[0], &["one", "two"]);
    let id = rig.last().history()[3]["tool_call_id"].as_str().unwrap().to_owned();
    assert!(id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric()), "{id}");
}

#[test]
fn reasoning_content_goes_back_to_the_server_that_wants_it_and_to_no_other() {
    let thinking = chunks(
        &[json!({"reasoning_content": "hm"}), json!({"tool_calls": [{"function": echo("a")}]})],
        "stop",
    );
    let rig = Rig::new(steps([thinking, exec("true")]));
    let sent_back = || -> Vec<Value> {
        let replies = rig
            .last()
            .history()
            .iter()
            .filter(|message| message["tool_calls"].is_array())
            .cloned()
            .collect::<Vec<_>>();
        replies.iter().map(|reply| reply["reasoning_content"].clone()).collect()
    };
    rig.results();
    assert_eq!(sent_back(), ["hm", ""]);
    rig.run(&["run", "more", "--session", "s", "--model", "groq"]);
    assert_eq!(sent_back(), [Value::Null, Value::Null]);

    rig.script(in_turn([refusal(
        400,
        "The reasoning_content in the thinking mode must be passed back to the API.",
    )]));
    rig.run(&["run", "more", "--session", "s", "--model", "deepseek"]);
    assert_eq!(sent_back(), ["", ""]);
    rig.script(in_turn([refusal(400, "property 'reasoning_content' is unsupported")]));
    rig.run(&["run", "more", "--session", "s"]);
    assert_eq!(sent_back(), [Value::Null, Value::Null]);
}

#[test]
fn reasoning_details_are_joined_and_sent_back_in_order() {
    let rig = Rig::new(steps([thoughtful(exec("true"))]));
    rig.results();
    let joined = json!([{"type": "reasoning.text", "index": 0, "text": "Let me see. 世界", "signature": "signed/Chat/m/"}]);
    assert_eq!(rig.last().history()[2]["reasoning_details"], joined);
}

#[test]
fn gemini_behind_this_wire_gets_its_signature_or_the_stand_in() {
    let signed = json!({"google": {"thought_signature": "abc"}});
    let rig = Rig::new(steps([calls(&[json!({"function": echo("a"), "extra_content": signed})], "stop")]));
    let signature =
        || rig.last().history()[2]["tool_calls"][0]["extra_content"]["google"]["thought_signature"].clone();
    rig.results();
    assert_eq!(signature(), "abc");
    rig.script(in_turn([http(
        400,
        json!([{"error": {"message": "Function call is missing a thought_signature"}}]),
    )]));
    rig.run(&["run", "more", "--session", "s", "--model", "other"]);
    assert_eq!(signature(), "skip_thought_signature_validator");
}

#[test]
fn openai_on_this_wire_calls_tools_without_reasoning_if_it_must() {
    let rig = Rig::new(steps([]));
    rig.configure_on(
        Wire::Responses,
        json!({"openai_api": "chat", "model_name": "gpt-6-luna", "max_output_tokens": 99}),
    );
    rig.results();
    let Request { wire, body, .. } = rig.last();
    assert_eq!((wire, &body["max_completion_tokens"]), (Wire::Chat, &json!(99)));

    let refused =
        refusal(400, "Function tools with reasoning_effort are not supported for m in /v1/chat/completions.");
    refusing(json!({}), refused.clone(), |request| request.body["reasoning_effort"] != "none");
    has(&Rig::new(move |_| refused.clone()).start(&["run", "go"]).finish(1).err, &["Responses API"]);
}
