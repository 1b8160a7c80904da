//! The TUI at work: turns, steering, dialogs, agents, and other processes.

use crate::support::*;

const ESC_ESC: &str = "\x1b\x1b";

/// Opens the TUI, sends a prompt, and waits until the scripted command has started.
fn held(rig: &Rig) -> Terminal {
    let terminal = Terminal::open(rig);
    terminal.send("go");
    wait_for("the command to start", || !rig.words("log").is_empty());
    terminal
}

#[test]
fn a_message_is_queued_heard_and_followed_by_another_turn() {
    let rig = Rig::new(steps([exec(HELD), say("A **bold** answer")]));
    let terminal = held(&rig);
    terminal.send("use metric units");
    terminal.see("1 queued");
    rig.write("release", "");
    terminal.see("A bold answer");
    terminal.see_no("queued");
    has(&rig.last().text(), &["USER INTERJECTION: use metric units"]);
    terminal.press("\x0f");
    terminal.see("│ the-end");
    terminal.send("and again");
    terminal.see("DONE");
    assert!(!rig.last().text().contains("INTERJECTION: and again"));
    terminal.send("/quit");
    terminal.finish(0);
    assert_eq!(rig.status(), "completed");
}

#[test]
fn two_escapes_interrupt_and_resume_repeats_nothing() {
    let rig = Rig::new(steps([exec(HELD)]));
    let terminal = held(&rig);
    terminal.press(ESC_ESC);
    terminal.see("stopped by the user");
    terminal.send("/resume");
    terminal.see("DONE");
    has(&rig.last().results[0], &["interrupted", "so-far"]);
    assert_eq!(rig.words("log"), ["once"]);
}

#[test]
fn a_killed_session_is_offered_for_resuming() {
    let (rig, running) = Rig::held();
    running.kill();
    let terminal = Terminal::start(&rig, "$0");
    terminal.see("Resume session s?");
    terminal.press("\r");
    terminal.see("DONE");
    assert_eq!(rig.listing(&["sessions", "list"]).len(), 1);
}

#[test]
fn a_question_can_be_chosen_or_dismissed_and_rings_the_bell() {
    let ask = |question| call("clarify", json!({"question": question, "choices": ["crimson", "teal"]}));
    let rig = Rig::new(steps([ask("Which colour?"), ask("Are you sure?")]));
    let terminal = Terminal::open(&rig);
    terminal.send("go");
    terminal.see("2. teal");
    terminal.send("\x1b[B");
    terminal.see("│ Are you sure?");
    terminal.press("\x1b");
    terminal.see("DONE");
    has(&rig.last().results.join("\n"), &["answered: teal", "dismissed"]);
    assert_eq!(terminal.output().matches("hakase needs you\x1b\\\x07").count(), 2);
}

#[test]
fn a_sub_agents_request_names_it_and_shows_the_change() {
    let write = call("write_file", json!({"path": "a.txt", "content": "hello\n"}));
    let rig = Rig::new(team(steps([delegate("write")]), steps([write])))
        .configured(json!({"sandbox": {"permissions": {"write_file": "ask"}}}));
    let terminal = Terminal::open(&rig);
    terminal.send("go");
    terminal.see("general_purpose-1 asks");
    terminal.see("+ hello");
    terminal.send("y");
    terminal.see("  DONE");
    assert_eq!(rig.read("a.txt"), "hello\n");
}

#[test]
fn a_sub_agent_is_read_steered_restarted_and_stopped() {
    let rig = Rig::new(team(steps([delegate("dig")]), steps([exec(HELD), exec("touch second; sleep 60")])));
    let terminal = held(&rig);
    terminal.see("Running echo so-far");
    terminal.press("\x13");
    terminal.press("rr");
    terminal.see("general_purpose-1 ↻1");
    terminal.press("s");
    terminal.see("to general_purpose-1");
    terminal.send("dig deeper");
    terminal.see("1 queued");
    rig.write("release", "");
    wait_for("its next step", || rig.work.join("second").exists());
    has(&rig.last().text(), &["dig deeper"]);
    terminal.press("\x13");
    terminal.press("xx");
    terminal.see("This agent has ended");
    terminal.press("\x1b");
    terminal.see("DONE");
    has(&rig.last().results[0], &["cancelled"]);
}

#[test]
fn a_crash_of_the_ui_or_of_another_actor_costs_neither_the_draft_nor_the_terminal() {
    let rig = Rig::new(steps([exec(HELD)]));
    let terminal = held(&rig);
    terminal.press("half a thought");
    terminal.press("\x13");
    for actor in ["orchestrator", "control", "ui", "root"] {
        rig.run(&["restart", "s", actor, "--panic"]);
        terminal.see(&format!("restarting {actor}"));
    }
    rig.write("release", "");
    terminal.see("DONE");
    rig.run(&["restart", "s", "ui"]);
    wait_for("the restart", || rig.actor("ui")["restarts"] == 3);
    terminal.press("!");
    terminal.until("the chat and the draft", |screen| {
        screen.contains("DONE") && screen.contains("half a thought!")
    });
    assert!(!terminal.output().contains("panicked") && !terminal.output().contains("\x1b[?1049l"));
}

#[test]
fn attach_steers_another_process_and_leaves_it_running() {
    let (rig, running) = Rig::held();
    let terminal = Terminal::start(&rig, "$0 attach s");
    terminal.see("attached to s");
    terminal.press("\x13");
    terminal.see("tool_runner");
    terminal.press("\x13");
    terminal.send("be brief");
    terminal.see("1 queued");
    terminal.press("\x03");
    terminal.finish(0);

    let terminal = Terminal::start(&rig, "$0 attach s");
    terminal.see("1 queued");
    rig.write("release", "");
    running.finish(0);
    has(&rig.last().text(), &["be brief"]);
    terminal.see_no("attached to s");
    rig.script(|_| say("taken over"));
    terminal.send("one more");
    terminal.see("taken over");
}

#[test]
fn other_commands_reach_a_tui_between_its_turns() {
    let rig = Rig::new(steps([say("first"), say("second")]));
    let terminal = Terminal::start(&rig, "$0 --session s hello");
    terminal.see("first");
    has(&rig.run(&["attach", "s"]).out, &["first"]);
    has(&rig.run(&["stop", "s"]).err, &["stays open"]);
    has(&rig.start(&["run", "go", "--session", "s"]).finish(1).err, &["another process"]);
    rig.run(&["send", "s", "from outside"]);
    terminal.see("second");
    terminal.see("▌ from outside");
}

#[test]
fn a_job_outlives_its_turn_and_its_end_wakes_the_agent() {
    let start = |command| call("system_exec_start", json!({"command": command}));
    let rig =
        Rig::new(steps([together([start(HELD), start("sleep 600")]), say("started"), say("it has ended")]));
    let terminal = held(&rig);
    terminal.see("Ask anything");
    terminal.see("2 jobs");
    rig.write("release", "");
    terminal.see("it has ended");
    has(&rig.last().text(), &["the-end"]);
    terminal.send("/quit");
    terminal.finish(0);
    rig.wait_until_no_process_is_left();
}

#[test]
fn a_workspaces_settings_count_once_they_are_trusted() {
    let rig = Rig::new(steps([]));
    rig.write("config.json", r#"{"sandbox": {"mode": "off"}}"#);
    let terminal = Terminal::start(&rig, "$0 --session s hello");
    terminal.see("Trust ");
    terminal.see("loosen the sandbox");
    assert_eq!(rig.request_count(), 0);
    terminal.press("\x15");
    terminal.send("y");
    terminal.see("sandbox off");
}

#[test]
fn a_first_start_leads_through_setup() {
    let rig = Rig::new(|_| say("ready")).unconfigured();
    let terminal = Terminal::start(&rig, "$0");
    for (question, answer) in [("name", "8"), ("Address", rig.url()), ("Key", KEY), ("Model", "m")] {
        terminal.until(question, |screen| {
            screen.trim_end().lines().last().is_some_and(|line| line.contains(question))
        });
        terminal.send(answer);
    }
    terminal.see("Ask anything");
    terminal.send("hello");
    terminal.see("  ready");
}

#[test]
fn with_no_terminal_or_a_mistyped_command_nothing_is_run() {
    let rig = Rig::new(steps([]));
    has(&rig.start(&[]).finish(2).err, &["needs a terminal", "hakase run"]);
    has(&rig.start(&["sesions"]).finish(2).err, &["did you mean \"sessions\""]);
    has(&rig.start(&["config"]).finish(2).err, &["no command \"config\"", "`hakase -- config` sends it"]);
    has(&rig.start(&["version"]).finish(2).err, &["`hakase --version`"]);
    has(&rig.start(&["--", "config"]).finish(2).err, &["needs a terminal"]);
    has(&rig.start(&["--session", "s", "run", "go"]).finish(2).err, &["put the command first"]);
    assert_eq!(rig.request_count(), 0);
}

#[test]
fn a_mute_sub_agent_shows_for_how_long() {
    let rig = Rig::new(team(steps([delegate("dig")]), |_| Answer::Mute));
    let terminal = Terminal::open(&rig);
    terminal.send("go");
    terminal.see("  idle ");
}
