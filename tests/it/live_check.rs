//! `hakase doctor --live`.

use crate::support::*;

fn able(request: &Request) -> Answer {
    let weather = |city| call("get_weather", json!({"city": city}));
    match (request.images.len(), request.tools.len(), request.step) {
        (1, ..) => say("Red."),
        (_, 0, _) => say("One, two, three, four."),
        (.., 0) => thoughtful(together([weather("Paris"), weather("Tokyo")])),
        _ => say("17"),
    }
}

#[test]
fn an_able_model_passes_every_step_on_every_wire_with_few_tokens() {
    for wire in WIRES {
        let rig = Rig::new(able).on(wire);
        let findings = rig.listing(&["doctor", "--live"]);
        let checks = [
            "model",
            "streamed reply",
            "parallel tool calls",
            "tool results",
            "thinking sent back",
            "second turn",
            "image",
            "usage",
        ];
        assert_eq!(Vec::from_iter(findings.iter().map(|finding| &finding["check"])), checks);
        assert!(findings.iter().all(|finding| finding["status"] == "ok"), "{wire:?}: {findings:#?}");
        assert_eq!((rig.request_count(), rig.requests()[3].signed), (5, 1));
        assert!(rig.requests().iter().all(|request| request.size < 2_000));
    }
}

#[test]
fn a_failure_is_named_in_the_table_with_no_secret() {
    let rig = Rig::new(|request| match request.step {
        2 => refusal(400, &format!("a | b was refused for {KEY}")),
        _ => able(request),
    });
    rig.configure(
        json!({"base_url": format!("{}?token=made-up-token-12345", rig.url()), "model_vision": "no"}),
    );
    let table = rig.start(&["doctor", "--live"]).finish(1).out;
    has(
        &table,
        &["| second turn         | failed  |", "a \\| b was refused", "| image               | skipped |"],
    );
    assert!(!table.contains(KEY) && !table.contains("made-up-token"), "{table}");
}

#[test]
fn refused_thinking_and_an_unseen_image_do_not_pass() {
    let rig = Rig::new(|request| match request.images.len() {
        _ if request.signed > 0 => refusal(400, "Invalid signature"),
        1 => say("I see no shared image."),
        _ => able(request),
    });
    has(
        &rig.run(&["doctor", "--live"]).out,
        &["| thinking sent back  | warning |", "| image               | warning |"],
    );
}
