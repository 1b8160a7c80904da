//! Known prices and windows, what a run says it cost, and the cap on a run that has no budget.

use crate::support::*;

const MODEL: &str = "gpt-6.2-sol";

fn cost(rig: &Rig) -> f64 {
    events(&rig.run(&["run", "go", "--json"]).out, "finished")[0]["spent"]["cost_usd"].as_f64().unwrap()
}

fn endless() -> Rig {
    Rig::new(|request| exec(&format!("echo {}", request.step)))
}

/// The server reports 60 cached and 10 output tokens for each call.
fn assert_rates(rig: &Rig, input_tokens: f64, [input, cached, output]: [f64; 3]) {
    let expected = ((input_tokens - 60.0) * input + 60.0 * cached + 10.0 * output) / 1e6;
    assert!((cost(rig) - expected).abs() < 1e-9, "{} is not {expected}", cost(rig));
}

#[test]
fn a_listed_model_is_priced_with_its_cache_rate_and_tier_unless_the_user_gives_a_price() {
    let rig = Rig::new(steps([]));
    rig.configure_on(Wire::Responses, json!({"model_name": MODEL}));
    assert_rates(&rig, 100.0, [2.0, 0.1, 10.0]);
    has(
        &rig.run(&["run", "go", "--session", "s"]).err,
        &["cost $0.0002: 1 step, 100 tokens in (60% cached), 10 out"],
    );
    has(&rig.run(&["usage", "s"]).out, &["60 (60%)"]);
    assert_eq!(rig.listing(&["usage", "s"])[0]["cached_share"], 0.6);

    rig.count_tokens(|_| 272_001);
    assert_rates(&rig, 272_001.0, [4.0, 0.2, 15.0]);
    let own = json!({"input": 1, "output": 1, "tiers": [{"above": 1_000, "input": 7, "output": 9}]});
    rig.configure_on(
        Wire::Responses,
        json!({"model_name": MODEL, "context_tokens": "900000", "prices": {MODEL: own}}),
    );
    assert_rates(&rig, 272_001.0, [7.0, 7.0, 9.0]);

    has(&Rig::new(steps([])).run(&["run", "go"]).err, &["cost unknown: 1 step"]);
    has(
        &Rig::new(|_| thoughtful(cut_off(""))).start(&["run", "go"]).finish(1).err,
        &["cost unknown: 0 steps"],
    );
}

#[test]
fn compaction_starts_before_the_price_doubles_unless_the_user_chooses_a_window() {
    for (settings, is_compacted) in [(json!({}), true), (json!({"context_tokens": 900_000}), false)] {
        let rig = Rig::new(|request| match request.step {
            step @ ..14 if !request.tools.is_empty() => exec(&format!("seq {step}00000 {step}03500")),
            _ => say("DONE"),
        });
        rig.count_tokens(|bytes| bytes);
        let mut settings: Value = settings;
        settings["model_name"] = MODEL.into();
        rig.configure_on(Wire::Responses, settings);
        rig.results();
        assert_eq!(rig.requests().iter().all(|request| request.tokens <= 272_000), is_compacted);
    }
}

#[test]
fn a_refresh_brings_new_prices_and_a_bad_one_changes_nothing() {
    let rig = Rig::new(steps([]));
    rig.configure_on(Wire::Responses, json!({"model_name": "gpt-99"}));
    rig.serve("/v1/models", http(200, json!({"data": [{"id": "gpt-99"}, {"id": MODEL}]})));
    let tier = json!({"input": 6, "output": 8, "tier": {"type": "context", "size": 500_000}});
    let model = json!({"cost": {"input": 3, "output": 4, "cache_read": 1, "tiers": [tier]}, "limit": {"context": 600_000}});
    rig.serve("/api.json", http(200, json!({"openai": {"models": {"gpt-99": model, "unpriced": {}}}})));
    has(&rig.run(&["models", "--refresh", &rig.at("/api.json")]).out, &["of 1 model"]);

    rig.serve("/page", http(200, "<html>"));
    for (path, cause) in [("/page", "not in the form"), ("/missing", "404")] {
        has(&rig.start(&["models", "--refresh", &rig.at(path)]).finish(1).err, &[cause, "stay in use"]);
    }
    assert_rates(&rig, 100.0, [3.0, 1.0, 4.0]);
    let listed = rig.listing(&["models"]);
    assert_eq!((&listed[1]["context_tokens"], &listed[1]["price"]["input"]), (&json!(600_000), &json!(3.0)));
    assert_eq!(listed[0]["price"]["input"], 2.0, "the bundled prices still serve for the rest");
}

#[test]
fn a_run_with_no_budget_pauses_at_each_multiple_of_the_cap() {
    let cases =
        [(json!({"m": {"input": 4, "output": 0}}), 3, "cost $60.00"), (json!({}), 4, "used 20M tokens")];
    for (prices, steps, said) in
        cases.into_iter().chain([(json!({"m": {"input": 0, "output": 0}}), 4, "20M tokens")])
    {
        let rig = endless().configured(json!({"prices": prices}));
        rig.count_tokens(|_| 5_000_000);
        has(&rig.start(&["run", "go", "--session", "s"]).finish(3).err, &[said, "hakase resume s"]);
        assert_eq!(rig.request_count(), steps);
        rig.start(&["resume", "s"]).finish(3);
        assert_eq!(rig.request_count(), if steps == 3 { 5 } else { 8 });
    }
}

#[test]
fn a_budget_of_the_users_replaces_the_cap_and_one_of_a_strangers_does_not() {
    let rig = endless();
    rig.count_tokens(|_| 5_000_000);
    rig.start(&["run", "go", "--budget-tokens", "30m"]).finish(3);
    assert_eq!(rig.request_count(), 6);

    rig.write(
        "config.json",
        json!({"budget": {"tokens": "900m"}, "prices": {"m": {"input": 0.001, "output": 0}}}).to_string(),
    );
    has(&rig.start(&["run", "go"]).finish(3).err, &["\"prices\" is ignored", "20M tokens"]);
    assert_eq!(rig.request_count(), 6 + 4);
}

#[test]
fn in_the_tui_enter_goes_on_from_the_cap() {
    let rig = Rig::new(steps([exec("true")]));
    rig.count_tokens(|_| 20_000_000);
    let terminal = Terminal::open(&rig);
    terminal.send("go");
    terminal.see("cost unknown: 1 step");
    terminal.see("Enter goes on");
    terminal.press("\r");
    terminal.see("DONE");
}
