//! What holds on all four wires, and what each of them adds.

use crate::support::*;

fn pair() -> Answer {
    thoughtful(together([
        say("Looking."),
        exec("echo é-$((6*7))"),
        call("read_file", json!({"path": "missing"})),
    ]))
}

#[test]
fn text_thinking_parallel_calls_and_usage_come_through() {
    for wire in WIRES {
        let rig = Rig::new(steps([pair()])).on(wire);
        let out = rig.run(&["run", "go", "--json"]).out;
        let joined = |kind| {
            events(&out, kind)
                .iter()
                .map(|event| event["text"].as_str().unwrap().to_owned())
                .collect::<String>()
        };
        assert_eq!([joined("text_delta"), joined("text")], ["Looking.DONE"; 2], "{wire:?}");
        assert_eq!([joined("thinking_delta"), joined("thinking")], ["Let me see. 世界"; 2], "{wire:?}");
        let usage = &events(&out, "usage")[0];
        assert_eq!(
            ["input_tokens", "cached_tokens", "output_tokens"].map(|field| &usage[field]),
            [100, 60, 10],
            "{wire:?}"
        );
        let last = rig.last();
        has(&last.results.concat(), &["é-42", "does not exist"]);
        assert_eq!((last.wire, last.key(), last.signed), (wire, Some(KEY), 1));
    }
}

#[test]
fn each_request_extends_the_last_with_its_signatures_across_a_kill_and_turns() {
    for wire in WIRES {
        let rig = Rig::new(steps([pair(), thoughtful(exec(HELD)), thoughtful(say("first"))])).on(wire);
        rig.start_until_held().kill();
        rig.run(&["resume", "s"]);
        rig.run(&["run", "and now?", "--session", "s"]);
        let requests = rig.requests();
        assert_eq!(
            requests.iter().map(|request| request.signed).collect::<Vec<_>>(),
            [0, 1, 2, 3],
            "{wire:?}"
        );
        for pair in requests.windows(2) {
            assert!(pair[1].history().starts_with(pair[0].history()), "{wire:?}");
            assert!(
                ["tools", "prompt_cache_key"].iter().all(|field| pair[0].body[field] == pair[1].body[field])
            );
        }
    }
}

#[test]
fn caching_is_asked_for_where_it_has_to_be() {
    let body = |wire, settings| {
        let rig = Rig::new(steps([]));
        rig.configure_on(wire, settings);
        rig.results();
        rig.last().body
    };
    let anthropic = body(Wire::Anthropic, json!({}));
    assert_eq!(
        [&anthropic["cache_control"], &anthropic["system"][0]["cache_control"]],
        [&json!({"type": "ephemeral"}); 2]
    );
    assert!(body(Wire::Responses, json!({}))["prompt_cache_key"].is_string());
    assert!(body(Wire::Chat, json!({})).get("cache_control").is_none());

    let rig = Rig::new(steps([])).configured(json!({"provider": "openrouter", "model_name": "anthropic/m"}));
    rig.results();
    assert_eq!(rig.last().body["cache_control"]["type"], "ephemeral");
}

#[test]
#[ignore = "slow"]
fn a_session_goes_from_any_wire_to_any_other_and_back() {
    for (from, to) in WIRES.into_iter().flat_map(|from| WIRES.map(|to| (from, to))) {
        let rig = Rig::new(steps([pair(), http(503, "down")])).on(from);
        rig.start(&["run", "go", "--session", "s"]).finish(3);
        rig.configure_on(to, json!({"model_name": if from == to { "other" } else { "m" }}));
        rig.script(steps([say(""), pair()]));
        rig.run(&["resume", "s"]);
        assert_eq!((rig.last().results.len(), rig.last().signed), (4, 1), "{from:?} to {to:?}");
        rig.configure_on(from, json!({}));
        rig.run(&["run", "more", "--session", "s"]);
        assert_eq!((rig.last().step, rig.last().signed), (3, 1), "{from:?} to {to:?} and back");
    }
}

#[test]
fn signatures_that_new_tools_have_voided_are_left_out_for_good_if_the_server_cannot_drop_them() {
    let script = steps([pair(), say("one"), thoughtful(exec("true")), say("two")]);
    let rig = Rig::new(move |request| match request.header("anthropic-beta") {
        Some(_) => refusal(400, "Unexpected value for the anthropic-beta header"),
        None => script(request),
    });
    let rig = rig.on(Wire::Anthropic);
    rig.results();
    rig.configure_on(Wire::Anthropic, json!({"toolsets": ["exec"]}));
    rig.run(&["run", "more", "--session", "s"]);
    rig.run(&["run", "and more", "--session", "s"]);
    let later: Vec<_> = rig
        .requests()
        .iter()
        .skip(2)
        .filter(|request| request.header("anthropic-beta").is_none())
        .map(|request| (request.is_stale, request.signed))
        .collect();
    assert_eq!(later, [(true, 1), (false, 0), (false, 1), (false, 1)]);
}

#[test]
fn the_same_model_on_another_server_gets_no_signature_or_id_of_the_first() {
    let (rig, other) = (Rig::new(steps([pair(), refusal(402, "")])), Rig::new(steps([])));
    rig.configure(json!({"models": {"there": {"base_url": other.url(), "model_name": "m"}}, "fallback_models": ["there"]}));
    has(&rig.run(&["run", "go"]).err, &[&format!("from m to m at {}", other.origin())]);
    assert!(other.last().signed == 0 && !other.last().body.to_string().contains("call_0"));
}

#[test]
fn refused_reasoning_is_left_out_on_the_other_wires_too() {
    let refusals = [
        (
            Wire::Responses,
            http(400, json!({"error": {"code": "invalid_encrypted_content", "message": "no"}})),
        ),
        (Wire::Gemini, refusal(400, "Corrupted thought signature.")),
        (Wire::Gemini, stream([json!({"candidates": [{"finishReason": "MISSING_THOUGHT_SIGNATURE"}]})])),
    ];
    for (wire, refusal) in refusals {
        let script = steps([pair()]);
        let rig = Rig::new(move |request| if request.signed > 0 { refusal.clone() } else { script(request) })
            .on(wire);
        assert_eq!((rig.results().len(), rig.request_count()), (2, 3), "{wire:?}");
    }
}

#[test]
fn a_stream_split_at_any_byte_gives_the_same_reply() {
    for wire in WIRES {
        let seed = std::sync::atomic::AtomicU64::new(0);
        let rig = Rig::new(move |request| {
            match (request.step, seed.fetch_add(1, std::sync::atomic::Ordering::SeqCst)) {
                (0, _) => pair(),
                (1..4, seed) => Answer::Shredded(Box::new(pair()), seed),
                _ => say("DONE"),
            }
        });
        let rig = rig.on(wire);
        let out = rig.run(&["run", "go", "--json"]).out;
        for (kind, field) in [("text", "text"), ("thinking", "text"), ("usage", "cached_tokens")] {
            let seen = events(&out, kind);
            assert!(seen[..4].iter().all(|event| event[field] == seen[0][field]), "{wire:?} {kind}");
        }
        let last = rig.last();
        assert!(
            last.results.chunks(2).all(|pair| pair == &last.results[..2]) && last.signed == 4,
            "{wire:?}"
        );
    }
}

fn random_reply(random: &mut fastrand::Rng) -> Answer {
    let text = say(random.choice(["", " \n", "Some text."]).unwrap());
    let calls = [
        exec("true"),
        exec("false"),
        raw_call("read_file", "{\"path\": \"cut"),
        raw_call("9 odd.name", ""),
        call("vision", json!({"image_url": "dot.png"})),
    ];
    let calls: Vec<Answer> =
        (0..random.usize(0..4)).map(|_| random.choice(&calls).unwrap().clone()).collect();
    let reply = match random.u8(0..6) {
        _ if calls.is_empty() && random.bool() => cut_off("and"),
        _ if calls.is_empty() => say("An answer."),
        0 => together([cut_off("")].into_iter().chain(calls)),
        _ => together([text].into_iter().chain(calls)),
    };
    if random.bool() { thoughtful(reply) } else { reply }
}

/// The rig fails a test on any request that the strict server refuses.
#[test]
#[ignore = "slow"]
fn any_history_gives_a_valid_request_on_every_wire() {
    for seed in 0..16 {
        let mut random = fastrand::Rng::with_seed(seed);
        let rig = Rig::new(move |request| match request.step % 4 {
            3 => say("DONE"),
            _ => random_reply(&mut fastrand::Rng::with_seed(seed * 1000 + request.step as u64)),
        });
        rig.write("dot.png", crate::images::picture(2, 2, image::ImageFormat::Png));
        for _ in 0..3 {
            let toolsets =
                random.choice([json!(["files", "exec", "vision"]), json!(["exec"]), json!([])]).unwrap();
            rig.configure_on(random.choice(WIRES).unwrap(), json!({"toolsets": toolsets}));
            let attach: &[&str] = if random.bool() { &["--attach", "dot.png"] } else { &[] };
            rig.run(&[&["run", "go", "--session", "s"], attach].concat());
            if random.bool() {
                rig.run(&["send", "s", "a word"]);
            }
        }
        // A crash leaves any first part of the journal, and a bad disk spoils any entry.
        let database = rig.database();
        let length: i64 = database.query_row("SELECT max(seq) FROM entries", [], |row| row.get(0)).unwrap();
        database.execute("DELETE FROM entries WHERE seq > ?", [random.i64(length / 2..=length)]).unwrap();
        for _ in 0..random.u8(0..4) {
            database
                .execute("UPDATE entries SET body = '{' WHERE seq = ?", [random.i64(1..=length)])
                .unwrap();
        }
        rig.script(|_| say("DONE"));
        for wire in WIRES {
            let copy = wire.provider();
            rig.configure_on(wire, json!({}));
            rig.run(&["sessions", "fork", "s", copy]);
            rig.run(&["run", "finish", "--session", copy]);
            assert_eq!(rig.last().wire, wire, "seed {seed}");
        }
    }
}

#[test]
fn gemini_is_asked_for_the_rest_of_a_reply_and_gets_its_call_ids_back() {
    let chunk = |part: Value, reason: &str| json!({"candidates": [{"content": {"parts": [part]}, "finishReason": reason, "continuationToken": (reason != "STOP").then_some("more")}]});
    let rig = Rig::new(in_turn([
        stream([chunk(json!({"text": "one "}), "CONTINUATION")]),
        stream([chunk(json!({"text": "two"}), "STOP")]),
    ]))
    .on(Wire::Gemini);
    assert_eq!(rig.run(&["run", "go"]).out, "one two\n");
    assert_eq!((&rig.last().body["continuationToken"], rig.last().step), (&json!("more"), 0));

    rig.script(steps([stream([chunk(json!({"functionCall": {"id": "own-1", "name": "f"}}), "STOP")])]));
    rig.results();
    let history = rig.last().history().to_vec();
    assert_eq!(
        [&history[1]["parts"][0]["functionCall"]["id"], &history[2]["parts"][0]["functionResponse"]["id"]],
        ["own-1"; 2]
    );
}

#[test]
fn anthropic_gets_its_blocks_back_in_their_order() {
    let blocks = json!([
        {"type": "redacted_thinking", "data": "x"},
        {"type": "text", "text": "Now."},
        {"type": "redacted_thinking", "data": "y"},
        {"type": "tool_use", "id": "t", "name": "f", "input": {}},
    ]);
    let mut with_trailing = blocks.as_array().unwrap().clone();
    with_trailing.extend([
        json!({"type": "unheard_of"}),
        json!({"type": "thinking", "thinking": "", "signature": ""}),
    ]);
    let whole = json!({"type": "message", "content": with_trailing, "stop_reason": "tool_use"});
    let rig = Rig::new(steps([http(200, whole)])).on(Wire::Anthropic);
    rig.results();
    assert_eq!(rig.last().history()[1]["content"], blocks);
    assert_eq!(rig.last().history()[2]["content"][0]["is_error"], true);
}

#[test]
fn responses_keeps_the_phase_and_reads_items_that_have_no_index() {
    let rig = Rig::new(steps([pair()])).on(Wire::Responses);
    rig.results();
    assert_eq!(rig.last().history()[2]["phase"], "commentary");

    let item = |id: &str, arguments: &str| json!({"type": "function_call", "call_id": id, "name": "system_exec", "arguments": arguments});
    rig.script(in_turn([stream([
        json!({"type": "response.output_item.done", "item": {"type": "reasoning", "id": "rs_2", "summary": []}}),
        json!({"type": "response.output_item.added", "item": item("a", "")}),
        json!({"type": "response.output_item.added", "item": item("b", "")}),
        json!({"type": "response.function_call_arguments.delta", "item_id": "b", "delta": "{\"command\": \"echo b\"}"}),
        json!({"type": "response.output_item.done", "item": item("a", "{\"command\": \"echo a\"}")}),
        json!({"type": "response.completed", "response": {}}),
    ])]));
    rig.run(&["run", "go"]);
    assert_eq!(rig.last().results, ["a\n[exit code 0]", "b\n[exit code 0]"]);
}
