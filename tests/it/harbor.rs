//! Trajectories in ATIF, and the adapter for Harbor under Harbor's own program.

use crate::support::*;

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

fn rig_with_a_sub_agent() -> Rig {
    let boss = steps([thoughtful(delegate("greet")), exec("env > seen")]);
    Rig::new(team(boss, steps([exec("echo hello > hello.txt")])))
}

fn prices() -> Value {
    json!({"prices": {"m": {"input": 1000, "output": 0}}})
}

#[test]
fn a_trajectory_has_each_call_with_its_result_and_its_sub_agents_and_costs() {
    let rig = rig_with_a_sub_agent().configured(prices());
    rig.results();
    let root: Value =
        serde_json::from_str(&rig.run(&["sessions", "export", "s", "--format", "atif"]).out).unwrap();
    let steps = root["steps"].as_array().unwrap();
    assert_eq!([&steps[0]["source"], &steps[1]["message"]], ["system", "go"]);
    let delegation = steps.iter().find(|step| step["source"] == "agent").unwrap();
    assert_eq!(delegation["tool_calls"][0]["arguments"], json!({"goal": "greet"}));
    has(delegation["reasoning_content"].as_str().unwrap(), &["Let me see"]);

    let result = &delegation["observation"]["results"][0];
    let sub_agent = &root["subagent_trajectories"][0];
    assert_eq!(result["source_call_id"], delegation["tool_calls"][0]["tool_call_id"]);
    assert_eq!(result["subagent_trajectory_ref"][0]["trajectory_id"], sub_agent["trajectory_id"]);
    has(result["content"].as_str().unwrap(), &["DONE"]);
    assert_eq!(sub_agent["final_metrics"]["total_prompt_tokens"], 200);
    assert_eq!(root["final_metrics"]["total_prompt_tokens"], 100 * rig.request_count());
    let cost = root["final_metrics"]["total_cost_usd"].as_f64().unwrap();
    assert_eq!((cost * 10.0).round() as usize, rig.request_count());
}

/// Has Harbor run one task, which is solved by a file `hello.txt`. Returns the trial's result, after Harbor's own
/// validator has accepted its trajectory.
fn run_trial(rig: &Rig, seconds: u32) -> Value {
    rig.write("task/instruction.md", "Write \"hello\" to $(hello.txt).");
    rig.write("task/task.toml", format!("version = \"1.0\"\n[agent]\ntimeout_sec = {seconds}\n"));
    rig.write("task/environment/Dockerfile", "FROM scratch\n");
    let is_solved =
        "grep -q hello /app/hello.txt && grep -q of-the-task /app/seen && ! grep -q sk-made-up /app/seen";
    rig.write(
        "task/tests/test.sh",
        format!("#!/bin/sh\n({is_solved} && echo 1 || echo 0) > /logs/verifier/reward.txt\n"),
    );
    rig.write("prices.json", prices().to_string());
    let arguments =
        "--path task --model openai-compatible/m --env local_environment:Local --ak config=prices.json --yes";
    let mut harbor = std::process::Command::new("flock");
    harbor
        .args([env!("CARGO_TARGET_TMPDIR"), &format!("{PROJECT}/benches/run-harbor")])
        .args(arguments.split(' '));
    harbor.current_dir(&rig.work).envs([
        ("HAKASE_BINARY", env!("CARGO_BIN_EXE_hakase")),
        ("HAKASE_BASE_URL", rig.url()),
        ("HAKASE_API_KEY", KEY),
        ("PYTHONPATH", &format!("{PROJECT}/tests/harbor")),
        // Harbor would otherwise report its use, and fetch a list of prices.
        ("HARBOR_TELEMETRY", "0"),
        ("LITELLM_LOCAL_MODEL_COST_MAP", "True"),
    ]);
    let output = harbor.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    let result = rig.sh("cat jobs/*/task*/result.json");
    assert_eq!(rig.sh(&format!("grep -rl {KEY} jobs; true")), "");
    let validate = "-m harbor.utils.trajectory_validator jobs/*/task*/agent/trajectory.json";
    rig.sh(&format!("LITELLM_LOCAL_MODEL_COST_MAP=True '{PROJECT}/target/harbor/bin/python' {validate} || ! cat jobs/*/task*/result.json"));
    serde_json::from_str(&result).unwrap()
}

#[test]
#[ignore = "installs Harbor"]
fn harbor_runs_a_task_and_grades_it() {
    let rig = rig_with_a_sub_agent();
    let result = run_trial(&rig, 120);
    assert_eq!(
        (&result["exception_info"], &result["verifier_result"]["rewards"]["reward"]),
        (&Value::Null, &json!(1.0))
    );
    assert_eq!(result["agent_info"]["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(result["agent_result"]["n_input_tokens"], 100 * rig.request_count());
    assert!(result["agent_result"]["cost_usd"].as_f64().unwrap() > 0.0);
    has(&rig.last().goal, &["Write \"hello\" to $(hello.txt)."]);
}

#[test]
#[ignore = "installs Harbor"]
fn a_trial_that_runs_out_of_time_is_stopped_and_has_its_trajectory() {
    let rig = Rig::new(steps([exec("sleep 600")]));
    let result = run_trial(&rig, 10);
    assert_eq!(result["exception_info"]["exception_type"], "AgentTimeoutError");
    has(&rig.sh("tail -n 1 jobs/*/task*/agent/events.jsonl"), &["interrupted"]);
    assert_eq!(result["agent_result"]["n_input_tokens"], 100);
}
