//! Input that is piped in beside a prompt.

use crate::support::*;

#[test]
fn it_is_attached_to_the_prompt() {
    let rig = Rig::new(steps([]));
    let printed = rig.shell(r#"printf '+one\r\n' | "$0" run review"#).finish(0);
    has(&rig.last().goal, &["review", "standard input", "+one\n"]);
    assert!(!printed.err.contains("standard input"), "{}", printed.err);

    rig.shell(r#"echo | "$0" run review"#).finish(0);
    assert_eq!(rig.last().goal, "review");
}

#[test]
fn what_cannot_be_attached_is_refused_with_the_cause() {
    let rig = Rig::new(steps([]));
    has(&rig.shell(r#"printf '\2435' | "$0" run review"#).finish(2).err, &["standard input", "not UTF-8"]);
    has(&rig.shell(r#"yes | "$0" run review"#).finish(2).err, &["standard input", "MiB"]);
    assert_eq!(rig.request_count(), 0);
}

#[test]
fn what_comes_late_arrives_as_a_message() {
    let rig = Rig::new(steps([exec(HELD)]));
    let line =
        r#"{ while [ ! -e log ]; do sleep 0.02; done; echo late-line; } | "$0" run go --session s --json"#;
    let running = rig.shell(line);
    wait_for("the message", || running.printed().out.contains("interjection"));
    rig.write("release", "");
    running.finish(0);
    assert_eq!(rig.last().times_told("late-line"), 1);
}

#[test]
fn a_key_in_late_input_is_hidden_even_if_the_settings_have_broken() {
    let rig = Rig::new(steps([exec(HELD)]));
    let config = rig.home.join("config.json");
    let producer =
        format!("while [ ! -e log ]; do sleep 0.02; done; echo [ > '{}'; echo late {KEY}", config.display());
    let running = rig.shell(&format!(r#"{{ {producer}; }} | "$0" run go --session s --json"#));
    wait_for("the message", || running.printed().out.contains("interjection"));
    rig.write("release", "");
    running.finish(0);
    assert_eq!((rig.last().times_told("late "), rig.last().times_told(KEY)), (1, 0));
}

#[test]
fn a_pipe_that_stays_open_holds_nothing_up_and_is_named() {
    let rig = Rig::new(steps([]));
    let printed = rig.shell(r#"mkfifo pipe; "$0" run go <> pipe"#).finish(0);
    has(&printed.err, &["standard input had not ended", "--attach -"]);
}

#[test]
fn escape_codes_are_dropped_and_send_says_that_it_leaves_a_pipe_unread() {
    let rig = Rig::new(steps([]));
    rig.shell(r#"printf '\033[31merror\033[0m: x' | "$0" run review --session s"#).finish(0);
    has(&rig.last().goal, &["error: x"]);
    has(&rig.shell(r#"echo x > input; "$0" send s more < input"#).finish(0).err, &["left unread"]);
}
