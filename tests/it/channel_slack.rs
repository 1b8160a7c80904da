//! What is particular to Slack: threads, acknowledgements, and the events that it drops.

use std::process::Command;

use crate::support::*;

#[test]
fn a_thread_is_a_session_with_files_and_buttons() {
    let write = call("write_file", json!({"path": "file", "content": "new text"}));
    let rig = Rig::new(steps([write, say("<!channel>\n\n<@U0002> **bold** ![chart](outputs/chart.png)")]));
    rig.write("outputs/chart.png", png(4, 4));
    let slack = Slack::serving(&rig, json!({"sandbox": {"permissions": {"write_file": "ask"}}}));
    let _daemon = rig.daemon();
    slack.wait_for_connections(1);
    let first = slack.message(json!({"text": "a &lt; b", "subtype": "file_share", "files": [slack.file()]}));
    slack.deliver(&first);
    let request = slack.expect("new text");
    assert_eq!(request["thread_ts"], first["ts"]);
    slack.press(&request, "Approve");
    let answer = slack.expect("*bold*");
    assert!(
        answer["thread_ts"] == first["ts"] && !answer["text"].as_str().unwrap().contains('<'),
        "{answer}"
    );
    assert_eq!(slack.expect("F0001")["thread_ts"], first["ts"]);
    assert_eq!(slack.expect("*Approved*")["ts"], request["ts"]);
    assert_eq!(rig.sh("cat uploads/* file"), "a,b\n1,2\nnew text");

    slack.message(json!({"text": "and then", "thread_ts": first["ts"]}));
    slack.expect("DONE");
    assert!(rig.last().goal.starts_with("a < b") && rig.request_count() == 3);
    assert!(slack.workspace.lock().unwrap().unacknowledged.is_empty());
}

#[test]
fn what_was_written_while_nothing_was_connected_is_read_later() {
    let rig = Rig::new(|request| say(&format!("echo {}", request.said.last().unwrap_or(&request.goal))));
    let slack = Slack::serving(&rig, json!({}));
    let daemon = rig.daemon();
    slack.wait_for_connections(1);
    slack.push(json!({"type": "disconnect", "reason": "refresh_requested"}));
    slack.wait_for_connections(2);
    let first = slack.message(json!({"text": "one"}));
    slack.expect("echo one");
    daemon.kill();
    slack.message(json!({"text": "two", "thread_ts": first["ts"]}));
    slack.message(json!({"text": "three"}));
    let _daemon = rig.daemon();
    assert_eq!(slack.expect("echo two")["thread_ts"], first["ts"]);
    slack.expect("echo three");
    assert_eq!((rig.request_count(), rig.listing(&["sessions", "list"]).len()), (3, 2));
}

#[test]
#[ignore = "installs Slack's client"]
fn slacks_own_client_works_with_the_stand_in() {
    let folder = install(
        "slack",
        "npm install --prefix . --silent --no-audit --no-fund @slack/socket-mode@3.2.0 @slack/web-api@8.8.0",
    );
    std::fs::write(folder.join("bot.mjs"), include_str!("support/slack_client.mjs")).unwrap();
    let slack = Slack::start();
    let arguments = ["bot.mjs", &format!("{}/", slack.url()), Slack::TOKEN, Slack::APP_TOKEN];
    let bot = Running::start(
        Command::new("node")
            .args(arguments)
            .current_dir(folder)
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap()),
    );
    slack.wait_for_connections(1);
    slack.push(json!({"type": "disconnect", "reason": "refresh_requested"}));
    slack.wait_for_connections(2);
    let message = slack.message(json!({"text": "hello"}));
    let answer = slack.expect("hello is message 1");
    assert_eq!(answer["thread_ts"], message["ts"]);
    slack.press(&answer, "Yes");
    assert_eq!(slack.expect("It was chosen")["ts"], answer["ts"]);
    slack.expect("F0001");
    assert!(slack.workspace.lock().unwrap().unacknowledged.is_empty());
    has(&bot.printed().out, &["invalid_auth hakase"]);
}
