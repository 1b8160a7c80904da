//! Named models, roles, thinking, and what is added to a request.

use crate::support::*;

#[test]
fn a_role_has_its_own_model_and_a_name_stands_for_a_model_anywhere() {
    let other = Rig::new(steps([]));
    let researcher = call("delegate_task", json!({"goal": "b", "agent_name": "web_researcher"}));
    let rig = Rig::new(team(steps([together([delegate("a"), researcher])]), steps([])));
    rig.configure(json!({
        "models": {
            "Deep": {"provider": "anthropic", "base_url": other.origin(), "model_name": "big", "api_key": "its-own-key-1"},
            "quick": "small",
        },
        "role_models": {"general_purpose": "deep", "web_researcher": "plain"},
    }));
    rig.run(&["run", "go", "--model", "quick"]);
    assert_eq!(
        rig.requests().iter().map(|request| request.model.as_str()).collect::<Vec<_>>(),
        ["small", "plain", "small"]
    );
    let request = other.last();
    assert_eq!(
        (request.wire, request.model.as_str(), request.key()),
        (Wire::Anthropic, "big", Some("its-own-key-1"))
    );
    assert!(rig.requests().iter().all(|request| request.key() == Some(KEY)));
}

#[test]
fn the_thinking_level_reaches_each_wire_in_its_own_words() {
    let cases = [
        (Wire::Chat, "/reasoning_effort", ["none", "high"]),
        (Wire::Responses, "/reasoning/effort", ["none", "high"]),
        (Wire::Anthropic, "/thinking/type", ["disabled", "adaptive"]),
        (Wire::Gemini, "/generationConfig/thinkingConfig/thinkingLevel", ["MINIMAL", "HIGH"]),
    ];
    for (wire, field, words) in cases {
        let rig = Rig::new(steps([]));
        for (level, word) in ["off", "High"].into_iter().zip(words) {
            rig.configure_on(wire, json!({"thinking_level": level}));
            rig.run(&["run", "go"]);
            assert_eq!(rig.last().body.pointer(field), Some(&json!(word)));
        }
        assert!(wire != Wire::Anthropic || rig.last().body["output_config"]["effort"] == "high");
    }
}

#[test]
fn a_model_that_takes_no_thinking_settings_is_called_without_them() {
    let cases = [
        (Wire::Chat, "reasoning_effort", "\"m\" does not support thinking"),
        (
            Wire::Responses,
            "\"reasoning\"",
            "Unsupported parameter: 'reasoning.effort' is not supported with this model.",
        ),
        (Wire::Anthropic, "\"thinking\"", "adaptive thinking is not supported on this model"),
        (Wire::Gemini, ",\"thinking", "Thinking level is not supported for this model."),
    ];
    for (wire, word, words) in cases {
        let rig =
            Rig::new(
                move |request| {
                    if request.body.to_string().contains(word) { refusal(400, words) } else { say("DONE") }
                },
            );
        rig.configure_on(wire, json!({"thinking_level": "high"}));
        has(&rig.run(&["run", "go"]).err, &["refuses this \"thinking_level\""]);
    }
}

#[test]
fn anthropic_is_asked_for_no_more_output_than_the_model_allows() {
    let too_many =
        refusal(400, "max_tokens: 8192 > 4096, which is the maximum allowed number of output tokens");
    let rig = Rig::new(in_turn([too_many])).on(Wire::Anthropic);
    rig.results();
    assert_eq!(rig.last().body["max_tokens"], 4096);
    rig.run_with(&[("HAKASE_MAX_OUTPUT_TOKENS", "77")], &["run", "go"], 0);
    assert_eq!(rig.last().body["max_tokens"], 77);
}

#[test]
fn headers_and_extra_body_are_merged_into_the_request() {
    let rig = Rig::new(steps([]));
    rig.configure_on(
        Wire::Gemini,
        json!({
            "headers": {"X-Team": "blue", "X-Goog-Api-Key": "replaced-key-1"},
            "provider_options": {"safetySettings": [], "generationConfig": {"topK": 1, "temperature": 1}},
            "extra_body": {"generationConfig": {"temperature": 0.5, "thinkingConfig": null}},
        }),
    );
    rig.results();
    let request = rig.last();
    assert_eq!((request.header("x-team"), request.key()), (Some("blue"), Some("replaced-key-1")));
    assert_eq!(
        [&request.body["generationConfig"], &request.body["safetySettings"]],
        [&json!({"topK": 1, "temperature": 0.5}), &json!([])]
    );
}

#[test]
fn a_setting_that_cannot_work_is_named() {
    let cases = [
        (json!({"extra_body": {"messages": []}}), "cannot set \"messages\""),
        (json!({"headers": {"X-A": "b\r\nX-B: c"}}), "line break"),
        (json!({"headers": ["X-A"]}), "must be an object"),
        (
            json!({"models": {"a": {"provider": "opnai"}}}),
            "\"models.a.provider\" is \"opnai\"; did you mean \"openai\"?",
        ),
        (json!({"provider": "openai", "base_url": null, "api_key": null}), "OPENAI_API_KEY"),
        (json!({"provider": null, "base_url": null}), "is not a Gemini key"),
        (json!({"api_key": null, "key_env": "NO_SUCH"}), "names NO_SUCH, which is not set"),
        (json!({"api_key": null, "key_file": "none.txt"}), "none.txt, which is not a file"),
        (json!({"proxy": "ftp://x"}), "\"proxy\" must be"),
        (json!({"ca_file": "config.json"}), "not a file of PEM certificates"),
    ];
    let rig = Rig::new(steps([]));
    for (settings, words) in cases {
        rig.configure(settings);
        // Should a check be missing, the request goes to this test's own server.
        has(&rig.run_with(&[("HTTPS_PROXY", rig.origin())], &["run", "go"], 2).err, &[words]);
    }
}

#[test]
fn a_project_with_its_own_provider_and_key_does_not_get_the_server_and_model_of_another() {
    let (rig, gemini) = (Rig::new(steps([])), Rig::new(steps([])));
    rig.write(
        "config.json",
        r#"{"provider": "gemini", "api_key": "AIza-made-up-key", "base_url": "", "model_name": ""}"#,
    );
    rig.run_with(&[("GOOGLE_GEMINI_BASE_URL", gemini.origin())], &["run", "go"], 0);
    assert!(rig.request_count() == 0 && gemini.last().model.starts_with("gemini"));
}

#[test]
fn the_vision_variables_name_a_model_on_another_server() {
    let (rig, eyes) = (Rig::new(steps([])), Rig::new(steps([say("A dot.")])));
    rig.write("dot.png", crate::images::picture(2, 2, image::ImageFormat::Png));
    let variables = [
        ("HAKASE_MODEL_VISION", "no"),
        ("HAKASE_VISION_MODEL", "eye"),
        ("HAKASE_VISION_PROVIDER", "anthropic"),
        ("HAKASE_VISION_BASE_URL", eyes.origin()),
        ("HAKASE_VISION_API_KEY", "made-up-key-of-the-eye"),
    ];
    rig.run_with(&variables, &["run", "go", "--attach", "dot.png"], 0);
    assert_eq!((eyes.last().model.as_str(), eyes.last().key()), ("eye", Some("made-up-key-of-the-eye")));
    has(&rig.last().body.to_string(), &["A dot."]);
}
