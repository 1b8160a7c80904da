//! Waiting for a provider, in one process and across several.

use crate::support::*;

fn limited(seconds: impl ToString) -> Answer {
    refusal(429, "slow down").header("retry-after", seconds)
}

/// The first event of this type, once it has been printed.
fn wait_for_event(running: &Running, kind: &str) -> Value {
    wait_for(kind, || {
        running.printed().out.contains(&format!("\"type\":\"{kind}\""))
            && running.printed().out.ends_with('\n')
    });
    events(&running.printed().out, kind).remove(0)
}

#[test]
fn the_wait_is_the_one_that_the_server_names_and_can_be_stopped() {
    let in_an_hour = (chrono::Utc::now() + chrono::Duration::hours(1)).to_rfc2822();
    let cases = [
        (limited(7200), 7_200_000..=7_200_000),
        (limited(1).header("retry-after-ms", 90_500), 90_500..=90_500),
        (limited(in_an_hour), 3_400_000..=3_600_000),
        (http(429, json!([{"error": {"details": [{"retryDelay": "134.5s"}]}}])), 134_500..=134_500),
        (
            stream([
                json!({"error": {"code": "rate_limit_exceeded", "message": "Please try again in 2m3.5s."}}),
            ]),
            123_500..=123_500,
        ),
    ];
    for (answer, expected) in cases {
        let rig = Rig::new(move |_| answer.clone());
        let running = rig.start(&["run", "go", "--session", "s", "--json"]);
        let event = wait_for_event(&running, "retrying");
        let [delay, at, until] = ["delay_ms", "at", "until"].map(|field| event[field].as_u64().unwrap());
        assert!(expected.contains(&delay) && until == at + delay, "{event}");
        has(rig.actor("orchestrator")["step"].as_str().unwrap(), &["until"]);
        rig.run(&["stop", "s"]);
        running.finish(130);
        has(&rig.run(&["sessions", "show", "s"]).out, &["waiting until"]);
        assert_eq!(rig.request_count(), 1);
    }
}

#[test]
fn a_wait_of_days_pauses_the_session_and_holds_nothing_back() {
    let rig = Rig::new(in_turn([limited(200_000)]));
    has(&rig.start(&["run", "go", "--session", "s"]).finish(3).err, &["asks to wait until"]);
    rig.run(&["resume", "s"]);
}

#[test]
fn a_message_sent_during_a_wait_is_in_the_next_attempt() {
    let rig = Rig::new(|request| if request.said.is_empty() { limited(0.1) } else { say("DONE") });
    let rig = rig.configured(json!({"retry": {"max_attempts": 1000}}));
    let running = rig.start(&["run", "go", "--session", "s", "--json"]);
    wait_for_event(&running, "retrying");
    rig.run(&["send", "s", "use blue"]);
    assert_eq!(events(&running.finish(0).out, "text").len(), 1);
    assert_eq!((rig.last().step, rig.last().times_told("use blue")), (0, 1));
}

#[test]
fn a_cool_down_holds_back_other_processes_on_that_key_alone() {
    let rig = Rig::new(in_turn([limited(3600)]));
    let first = rig.start(&["run", "go", "--json"]);
    let until = wait_for_event(&first, "retrying")["until"].as_i64().unwrap();
    first.kill();
    let second = rig.start(&["run", "go", "--json"]);
    assert!((wait_for_event(&second, "rate_limited")["until"].as_i64().unwrap() - until).abs() < 60_000);
    rig.run_with(&[("HAKASE_API_KEY", "another-key-123")], &["run", "go"], 0);
    assert_eq!(rig.request_count(), 2);
}

#[test]
fn no_request_leaves_before_the_wait_is_over() {
    let rig = Rig::new(in_turn([limited(0.3)]));
    rig.results();
    let arrivals = rig.arrivals();
    assert!(arrivals[1] - arrivals[0] >= 300, "{arrivals:?}");
}

#[test]
fn requests_per_minute_is_shared_by_agents_and_processes() {
    let rig = Rig::new(team(steps([together([delegate("a"), delegate("b")])]), steps([])));
    let rig = rig.configured(json!({"requests_per_minute": 600}));
    let began = chrono::Utc::now().timestamp_millis() as u64;
    for running in [rig.start(&["run", "go"]), rig.start(&["run", "go"])] {
        running.finish(0);
    }
    let arrivals = rig.arrivals();
    assert!(
        arrivals.len() == 8 && arrivals.iter().zip(0..).all(|(at, turn)| *at >= began + turn * 100),
        "{arrivals:?}"
    );
}

#[test]
fn a_long_wait_goes_to_a_fallback_and_doctor_ends_one_that_is_over() {
    let rig = Rig::new(|request| if request.model == "m" { limited(36_000) } else { say("DONE") });
    rig.configure(json!({"fallback_models": ["spare"]}));
    has(&rig.run(&["run", "go"]).err, &["falling back from m to spare"]);

    rig.configure(json!({}));
    wait_for_event(&rig.start(&["run", "go", "--json"]), "retrying");
    rig.script(steps([]));
    rig.run(&["doctor"]);
    rig.run(&["run", "go"]);
}
