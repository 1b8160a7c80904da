//! Limits on steps, time, tokens and dollars. Each call of the scripted model uses 110 tokens.

use crate::support::*;

fn endless(request: &Request) -> Answer {
    together([say(&format!("FACT-{}", request.step)), exec(&format!("echo {} >> log", request.step))])
}

fn finished(out: &str) -> Value {
    events(out, "finished").remove(0)
}

fn priced() -> Value {
    json!({"M": {"input": 1000, "cached_input": 100, "output": 5400}})
}

#[test]
fn a_step_limit_pauses_with_the_partial_result_and_holds_until_it_is_raised() {
    let rig = Rig::new(|request| if request.step < 6 { endless(request) } else { say("DONE") });
    let printed = rig.start(&["run", "go", "--session", "s", "--max-steps", "3"]).finish(3);
    has(&printed.err, &["So far:", "FACT-2", "--max-steps"]);
    assert!(printed.out.is_empty() && rig.words("log").len() == 3);
    has(
        finished(&rig.start(&["resume", "s", "--json"]).finish(3).out)["text"].as_str().unwrap(),
        &["FACT-2"],
    );
    rig.start(&["resume", "s", "--max-steps", "5"]).finish(3);
    rig.start(&["resume", "s"]).finish(3);
    assert_eq!(rig.request_count(), 5);
    assert_eq!(rig.run(&["resume", "s", "--max-steps", "7"]).out, "DONE\n");
    rig.run(&["run", "again", "--session", "s", "--max-steps", "1"]);
}

#[test]
fn sub_agents_share_the_limits_across_a_kill_and_overshoot_by_one_call_each_at_most() {
    let three = || together(["a", "b", "c"].map(delegate));
    let rig = Rig::new(team(
        steps([three()]),
        |request| if request.step == 2 { exec(HELD) } else { endless(request) },
    ));
    let running = rig.start(&["run", "go", "--session", "s", "--budget-tokens", "2.2k"]);
    wait_for("all three", || rig.words("log").iter().filter(|word| *word == "once").count() == 3);
    running.kill();
    let result = finished(&rig.start(&["resume", "s", "--json"]).finish(3).out);
    has(result["reason"].as_str().unwrap(), &["of 2200"]);
    has(result["text"].as_str().unwrap(), &["general_purpose-3: ", "FACT-"]);
    assert!((20..=22).contains(&rig.request_count()), "{}", rig.request_count());
    assert_eq!(
        rig.listing(&["usage"])[0]["steps"],
        rig.request_count(),
        "no reply that was paid for is lost"
    );

    let rig = Rig::new(team(steps([three()]), endless));
    rig.start(&["run", "go", "--max-steps", "12"]).finish(3);
    assert_eq!(rig.request_count(), 12);
}

#[test]
fn the_time_limit_ends_a_command_and_counts_only_running_time() {
    let rig = Rig::new(steps([exec(HELD)]));
    has(
        &rig.start(&["run", "go", "--session", "s", "--timeout", "2s"]).finish(3).err,
        &["time limit of 2.0s"],
    );
    rig.wait_until_no_process_is_left();
    let before = rig.request_count();
    rig.start(&["resume", "s"]).finish(3);
    assert_eq!(rig.request_count(), before);
    rig.database().execute("UPDATE entries SET at = at - 86400000", []).unwrap();
    rig.write("release", "");
    rig.run(&["resume", "s", "--timeout", "1h"]);
}

#[test]
fn cost_comes_from_the_prices_and_shows_for_each_session_and_agent() {
    let rig = Rig::new(team(steps([delegate("a")]), endless)).configured(json!({"prices": priced()}));
    let out = rig.start(&["run", "go", "--session", "s", "--budget-usd", "$0.30", "--json"]).finish(3).out;
    assert!((events(&out, "usage")[0]["cost_usd"].as_f64().unwrap() - 0.1).abs() < 1e-9);
    has(finished(&out)["reason"].as_str().unwrap(), &["$0.30 of $0.30"]);
    let agents = rig.listing(&["usage", "s"]);
    assert_eq!(
        agents.iter().map(|row| json!([row["agent"], row["input_tokens"]])).collect::<Vec<_>>(),
        [json!(["orchestrator", 100]), json!(["general_purpose-1", 200])]
    );
    has(&rig.run(&["usage"]).out, &["300", "$0.30", "today"]);
}

#[test]
fn a_cost_that_the_server_reports_wins_and_one_that_is_unknown_is_never_ignored() {
    let rig = Rig::new(endless);
    has(&rig.start(&["run", "go", "--budget-usd", "1"]).finish(2).err, &["price of m", "\"prices\""]);
    rig.configure(json!({"prices": priced(), "fallback_models": ["spare"], "daily_budget_usd": 1}));
    has(&rig.start(&["run", "go"]).finish(2).err, &["price of spare"]);
    has(&rig.start(&["doctor"]).finish(1).out, &["a price is missing"]);
    assert!(rig.listing(&["sessions", "list"]).is_empty());

    rig.configure(json!({"provider": "openrouter"}));
    has(&rig.start(&["run", "go", "--budget-usd", "1"]).finish(3).err, &["did not say what a call cost"]);
    rig.configure(json!({"prices": priced()}));
    let call = json!({"function": {"name": "system_exec", "arguments": "{\"command\": \"true\"}"}});
    let usage = json!({"prompt_tokens": 1, "completion_tokens": 1, "cost": 2.5});
    rig.script(move |_| {
        stream([
            json!({"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "stop"}], "usage": usage}),
        ])
    });
    has(&rig.start(&["run", "go", "--budget-usd", "1"]).finish(3).err, &["$2.50 of $1.00"]);
}

#[test]
fn a_server_that_counts_nothing_still_uses_up_a_budget() {
    let call =
        |n| json!({"function": {"name": "system_exec", "arguments": {"command": format!("echo {n}")}}});
    let rig = Rig::new(move |request| {
        stream([
            json!({"choices": [{"delta": {"tool_calls": [call(request.step)]}, "finish_reason": "stop"}]}),
        ])
    });
    let out = rig.start(&["run", "go", "--budget-tokens", "5000", "--json"]).finish(3).out;
    assert!(events(&out, "usage")[0]["estimated"] == true && rig.request_count() <= 4);
}

#[test]
fn an_attempt_that_is_billed_and_then_fails_counts_and_is_not_retried_past_the_budget() {
    let rig = Rig::new(|_| say(" "));
    has(&rig.start(&["run", "go", "--budget-tokens", "200"]).finish(3).err, &["220 of 200"]);
    assert_eq!((rig.request_count(), &rig.listing(&["usage"])[0]["steps"]), (2, &json!(0)));
}

#[test]
fn the_daily_budget_covers_all_sessions_even_deleted_ones_until_the_day_is_over() {
    let rig = Rig::new(steps([exec("true")])).configured(json!({"daily_budget_tokens": 300}));
    rig.run(&["run", "go", "--session", "first"]);
    rig.run(&["sessions", "delete", "first"]);
    has(&rig.start(&["run", "go", "--session", "s"]).finish(3).err, &["330 of 300", "daily_budget_tokens"]);
    has(&rig.run(&["doctor"]).out, &["every run pauses"]);
    rig.database().execute("UPDATE spending SET day = '2001-01-01'", []).unwrap();
    rig.run(&["resume", "s"]);
}

#[test]
fn limits_come_from_the_settings_too_and_a_bad_one_is_refused() {
    let rig = Rig::new(endless).configured(json!({"budget": {"max_steps": 2, "timeout": "1h"}}));
    rig.start(&["run", "go"]).finish(3);
    rig.start(&["run", "go", "--max-steps", "3"]).finish(3);
    assert_eq!(rig.request_count(), 5);
    for flag in [["--max-steps", "0"], ["--timeout", "soon"], ["--budget-usd", "NaN"], ["--verify", " "]] {
        has(&rig.start(&[&["run", "go"][..], &flag].concat()).finish(2).err, &[flag[0]]);
    }
    rig.configure(json!({"prices": {"m": {"inptu": 1}}}));
    has(&rig.start(&["run", "go"]).finish(2).err, &["did you mean \"input\""]);
}

#[test]
fn until_done_goes_through_the_step_limit_while_there_is_progress_and_never_through_a_budget() {
    let rig = Rig::new(|request| if request.step < 10 { endless(request) } else { say("DONE") });
    rig.run(&["run", "go", "--max-steps", "3", "--until-done"]);
    rig.start(&["run", "go", "--max-steps", "3", "--until-done", "--budget-tokens", "550"]).finish(3);
    assert_eq!(rig.request_count(), 11 + 5);

    rig.script(
        |request| if request.step == 0 { endless(request) } else { exec(&format!("exit {}", request.step)) },
    );
    has(
        &rig.start(&["run", "go", "--session", "s", "--max-steps", "3", "--until-done"]).finish(3).err,
        &["no progress"],
    );
    assert_eq!(rig.request_count(), 16 + 6);
    rig.start(&["resume", "s"]).finish(3);
    assert_eq!(rig.request_count(), 16 + 9);
}

#[test]
fn until_done_waits_out_an_outage_and_pauses_if_it_does_not_end() {
    let down = || http(503, "down");
    let rig = Rig::new(in_turn([exec("true"), down(), down(), down(), down(), down()]));
    rig.configure(json!({"retry": {"base_delay_ms": 1, "max_attempts": 2}}));
    rig.run(&["run", "go", "--until-done"]);
    rig.script(move |_| down());
    rig.start(&["run", "go", "--until-done"]).finish(3);
    assert_eq!(rig.request_count(), 7 + 18);
    has(&rig.start(&["run", "go", "--until-done", "--timeout", "2s"]).finish(3).err, &["time limit"]);
}
