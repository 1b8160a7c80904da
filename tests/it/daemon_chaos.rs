//! Seeded kills of the daemon while it serves a chat, checks waits, and works through a queue.

use std::time::Duration;

use crate::support::*;

#[test]
fn random_kills_lose_no_chat_message_and_start_none_twice() {
    kill_in_a_chat(3);
}

#[test]
fn random_kills_lose_no_wait_and_no_item() {
    kill_among_items(1);
}

#[test]
#[ignore = "the long mode takes minutes"]
fn long_kills_in_a_chat() {
    kill_in_a_chat(100);
}

#[test]
#[ignore = "the long mode takes minutes"]
fn long_kills_among_items() {
    kill_among_items(20);
}

/// Starts daemons and kills them until the work is done, and returns the number of kills. `act` plays the user, and
/// says whether it is done.
fn kill_until(rig: &Rig, chance: &mut fastrand::Rng, mut act: impl FnMut() -> bool) -> usize {
    for kills in 0..100 {
        if act() {
            return kills;
        }
        let daemon = rig.start(&["daemon"]);
        // The time allowed grows, so that a slow machine gets to the end too.
        std::thread::sleep(Duration::from_millis(chance.u64(0..300 + 40 * kills as u64)));
        daemon.kill();
        rig.wait_until_no_process_is_left();
        // Kills in a row end a session, since its resumes get nowhere.
        for session in
            rig.listing(&["sessions", "list"]).iter().filter(|session| session["status"] != "running")
        {
            let id = session["id"].as_str().unwrap();
            if rig
                .run(&["sessions", "export", id, "--json"])
                .out
                .lines()
                .last()
                .unwrap()
                .contains("no progress")
            {
                let _guard = DaemonGuard(rig);
                rig.run(&["resume", id, "--detach"]);
            }
        }
    }
    panic!("the work has not ended");
}

fn kill_in_a_chat(tasks: usize) {
    let rig = Rig::new(|Request { goal, step, .. }| match step {
        0 => call("patch", json!({"path": "marks", "old_string": "x", "new_string": format!("x {goal}")})),
        _ => say(&format!("answer to {goal}.")),
    });
    rig.write("marks", "x");
    let telegram = Telegram::serving(&rig, json!({"sandbox": {"permissions": {"patch": "ask"}}}));
    let mut chance = fastrand::Rng::with_seed(1);
    let mut kills = 0;
    for task in 0..tasks {
        let goal = format!("job{task}z");
        telegram.write(&format!("/new {goal}"));
        let mut has_pressed = false;
        kills += kill_until(&rig, &mut chance, || {
            if let Some(request) =
                telegram.sent_with(&goal).iter().find(|sent| !has_pressed && sent["reply_markup"].is_object())
            {
                telegram.press(Telegram::OWNER, request, "Approve");
                has_pressed = true;
            }
            !telegram.sent_with(&format!("answer to {goal}.")).is_empty()
        });
        assert_eq!(
            (rig.listing(&["sessions", "list"]).len(), rig.words("marks").len()),
            (task + 1, task + 2)
        );
        assert!(rig.last().said.is_empty());
    }
    let _daemon = rig.daemon();
    telegram.wait_until_confirmed();
    // Telegram cannot tell a repeat, so a kill between a message and the note of it sends that again.
    let repeats = telegram.sent_with("answer to").len() - tasks;
    assert!(repeats <= kills);
    println!(
        "{kills} kills in {tasks} tasks; each started and was approved once; {repeats} answers were sent again"
    );
}

/// Each item waits until its own command has run often enough, and then leaves a mark.
fn kill_among_items(rounds: usize) {
    const ITEMS: usize = 4;
    let mut kills = 0;
    for round in 0..rounds {
        let rig = Rig::new(|request| {
            let item = (0..ITEMS).find(|item| request.text().contains(&format!("ticket-{item}"))).unwrap();
            match request.step {
                0 => call(
                    "wait_for",
                    json!({"command": format!("echo >> checks{item}; test $(wc -l < checks{item}) -ge 3"), "every": "1s"}),
                ),
                1 => call(
                    "patch",
                    json!({"path": format!("marks{item}"), "old_string": "x", "new_string": "x+"}),
                ),
                _ => say("Finished"),
            }
        });
        (0..ITEMS).for_each(|item| rig.write(&format!("marks{item}"), "x"));
        rig.write("queue", (0..ITEMS).map(|item| format!("ticket-{item}\n")).collect::<String>());
        rig.add_job("every 1h", &["--each", "cat queue", "--parallel", "2"]);
        kills += kill_until(&rig, &mut fastrand::Rng::with_seed(round as u64), || {
            rig.make_job_due();
            rig.listing(&["sessions", "list"])
                .iter()
                .filter(|session| session["status"] == "completed")
                .count()
                >= ITEMS
        });
        assert_eq!(
            (rig.sh("cat marks*"), rig.listing(&["sessions", "list"]).len()),
            ("x+".repeat(ITEMS), ITEMS)
        );
        let results: Vec<String> =
            rig.requests().into_iter().filter_map(|request| request.results.into_iter().next()).collect();
        assert!(
            results.iter().all(|result| !result.contains("interrupted") && !result.contains("exit code 1")),
            "{results:?}"
        );
    }
    println!("{kills} kills in {rounds} queues of {ITEMS}; each item was worked on once, after its wait");
}
