//! Real panics and kills in every kind of actor.

use crate::support::*;

const SUB_AGENT: &str = "general_purpose-1";
/// The command is these actors' own, or belongs to one below them.
const OWN_THE_COMMAND: [&str; 4] = ["tool_runner", "session", "sessions", "root"];

fn held_in_a_sub_agent() -> (Rig, Running) {
    let rig = Rig::new(team(steps([delegate("dig")]), |request| match request.results.first() {
        Some(result) => say(result),
        None => exec(HELD),
    }));
    let running = rig.start_until_held();
    (rig, running)
}

fn crash(rig: &Rig, actor: &str, how: &[&str], restarts: u64) {
    rig.run(&[&["restart", "s", actor], how].concat());
    wait_for(&format!("{actor} to come back"), || rig.actor(actor)["restarts"] == restarts);
}

#[test]
fn every_actor_comes_back_from_a_panic_and_from_a_kill() {
    let (rig, running) = held_in_a_sub_agent();
    let mut actors: Vec<String> =
        rig.listing(&["tree", "s"]).iter().map(|actor| actor["id"].as_str().unwrap().into()).collect();
    assert_eq!(actors.len(), 13, "{actors:?}");
    actors.retain(|actor| !OWN_THE_COMMAND.contains(&actor.as_str()));
    for actor in &actors {
        crash(&rig, actor, &["--panic"], 1);
        crash(&rig, actor, &[], 2);
    }
    has(&rig.run(&["tree", "s"]).out, &["└─ general_purpose-1  running  2"]);
    rig.write("release", "");
    let out = running.finish(0).out;
    has(&rig.last().results[0], &["so-far\nthe-end"]);
    assert_eq!(events(&out, "actor_restarted").len(), 2 * actors.len());
    assert_eq!((events(&out, "tool_started").len(), rig.request_count(), rig.words("log").len()), (2, 4, 1));
}

#[test]
fn a_crash_that_takes_a_command_down_is_reported_and_the_task_finishes() {
    for actor in OWN_THE_COMMAND {
        for how in [&["--panic"][..], &[]] {
            let (rig, running) = held_in_a_sub_agent();
            rig.run(&[&["restart", "s", actor], how].concat());
            assert_eq!(events(&running.finish(0).out, "actor_restarted")[0]["actor"], actor);
            has(&rig.last().results[0], &["interrupted"]);
            assert_eq!(rig.words("log").len(), 1);
            rig.wait_until_no_process_is_left();
        }
    }
}

#[test]
fn past_the_restart_limit_a_sub_agent_fails_alone() {
    let (rig, running) = held_in_a_sub_agent();
    (1..=8).for_each(|restarts| crash(&rig, SUB_AGENT, &["--panic"], restarts));
    rig.run(&["restart", "s", SUB_AGENT, "--panic"]);
    running.finish(0);
    has(&rig.last().results[0], &["failed", "after 8 restarts", "a panic was asked for"]);
}

#[test]
fn past_the_restart_limit_the_orchestrator_fails_its_session_which_can_be_resumed() {
    let (rig, running) = Rig::held();
    (1..=8).for_each(|restarts| crash(&rig, "orchestrator", &["--panic"], restarts));
    rig.run(&["restart", "s", "orchestrator", "--panic"]);
    has(
        events(&running.finish(1).out, "finished")[0]["reason"].as_str().unwrap(),
        &["a panic was asked for"],
    );
    assert_eq!(rig.run(&["resume", "s"]).out, "DONE\n");
}
