//! The TUI's slash commands and attachments.

use base64::Engine;

use crate::support::*;

/// Sends a message, and waits for the end of its turn.
fn turn(rig: &Rig, terminal: &Terminal, message: &str) {
    let requests = rig.request_count();
    terminal.send(message);
    rig.wait_for_requests(requests + 1);
    wait_for("the turn's end", || rig.status() == "completed");
    terminal.see("Ask anything");
}

#[test]
fn copy_gives_the_exact_source() {
    let code = format!("echo {}\ncat <<EOF\n\ttabbed\nEOF\n", "x".repeat(300));
    let answer = format!("Run **this**:\n\n```\n{code}```");
    let rig = Rig::new(steps([say(&answer)]));
    let terminal = Terminal::open(&rig);
    terminal.resize(80, 24);
    turn(&rig, &terminal, "go");
    terminal.see("ctrl+y copy");
    for (command, source) in [("/copy", &answer), ("/copy 1", &code)] {
        terminal.send(command);
        let sequence = format!("\x1b]52;c;{}\x07", base64::engine::general_purpose::STANDARD.encode(source));
        wait_for("the copy", || terminal.output().contains(&sequence));
    }
}

#[test]
fn compact_sums_up_all_but_the_last_two_turns() {
    let rig = Rig::new(|request| say(if request.text().contains("<record>") { "THE GIST" } else { "noted" }));
    let terminal = Terminal::open(&rig);
    for word in ["alpha", "beta", "gamma"] {
        turn(&rig, &terminal, word);
    }
    terminal.send("/compact the Greek letters");
    terminal.see("earlier steps summarised");
    has(&rig.last().text(), &["alpha", "the Greek letters"]);
    turn(&rig, &terminal, "delta");
    has(&rig.last().text(), &["THE GIST", "beta", "gamma", "delta"]);
    assert!(!rig.last().text().contains("alpha"));
}

#[test]
fn sessions_are_forked_begun_and_found_by_their_text() {
    let rig = Rig::new(steps([say("about zebras")]));
    let terminal = Terminal::open(&rig);
    turn(&rig, &terminal, "first");
    terminal.send("/fork twin");
    terminal.see("session twin");
    terminal.see("about zebras");
    terminal.send("/new");
    terminal.see_no("about zebras");
    rig.run(&["sessions", "delete", "twin"]);
    terminal.send("/sessions");
    terminal.press("zebra");
    terminal.see("about zebras · s");
    terminal.press("\r");
    terminal.see("session s ");
    terminal.press("\x03");
    terminal.finish(0);

    let terminal = Terminal::start(&rig, "$0 --continue");
    terminal.see("about zebras");
    terminal.until("the history", |screen| {
        terminal.press("\x1b[A");
        screen.contains("› first")
    });
}

#[test]
fn undo_shows_the_files_and_asks() {
    let rig =
        Rig::new(steps([call("patch", json!({"path": "a.txt", "old_string": "two", "new_string": "2"}))]));
    rig.write("a.txt", "one\ntwo\n");
    let terminal = Terminal::open(&rig);
    turn(&rig, &terminal, "go");
    has(&terminal.text(), &["Edited a.txt +1 −1", "- two", "2 + 2"]);
    terminal.send("/undo");
    terminal.see("restore a.txt");
    assert_eq!(rig.read("a.txt"), "one\n2\n");
    terminal.send("y");
    terminal.see("↩ reverted 1 file");
    assert_eq!(rig.read("a.txt"), "one\ntwo\n");
}

#[test]
fn undo_reverts_the_turn_that_is_named() {
    let write = |path| call("write_file", json!({"path": path, "content": "text\n"}));
    let rig = Rig::new(in_turn([write("a.txt"), say("one"), write("b.txt"), say("two")]));
    let terminal = Terminal::open(&rig);
    turn(&rig, &terminal, "first");
    turn(&rig, &terminal, "second");
    terminal.send("/undo 3");
    terminal.see("has 2 turns");
    terminal.send("/undo 1");
    terminal.see("Revert 1 file (turn 1 of 2)?");
    terminal.send("y");
    terminal.see("↩ reverted 1 file");
    assert!(!rig.work.join("a.txt").exists());
    assert_eq!(rig.read("b.txt"), "text\n");
}

#[test]
fn board_model_usage_and_theme() {
    let rig = Rig::new(steps([]));
    rig.serve("/v1/models", http(200, json!({"data": [{"id": "m"}, {"id": "bigger"}]})));
    let terminal = Terminal::open(&rig);
    terminal.send("/board new Mend Ada's \"old  parser\"");
    terminal.see("○ t1 Mend Ada's old");
    terminal.send("/board done t1");
    terminal.see("✓ t1");
    terminal.send("/model");
    terminal.see("bigger");
    terminal.send("big");
    terminal.see("─ bigger");
    turn(&rig, &terminal, "go");
    terminal.send("/usage");
    terminal.see("orchestrator (bigger)");
    terminal.send("/theme ocean");
    wait_for("the setting", || {
        std::fs::read_to_string(rig.home.join("config.json")).unwrap().contains("ocean")
    });
    terminal.press("\x1b]11;rgb:ffff/ffff/ffff\x07");
    wait_for("the colours for a light terminal", || terminal.output().contains("38;5;25"));
    terminal.send("/bord");
    terminal.see("did you mean \"board\"");
}

#[test]
fn a_picked_file_is_sent_and_kept_and_others_are_refused() {
    let rig = Rig::new(steps([]));
    rig.write("notes/plan.txt", "the plan");
    rig.write("other.txt", "not wanted");
    rig.write(".env", "TOKEN=made-up");
    std::fs::write(rig.root.join("outside.txt"), "x").unwrap();
    let terminal = Terminal::open(&rig);
    for (typed, shown) in [
        ("@../outside.txt", "outside the workspace"),
        ("@.env", "holds secrets"),
        ("@nplan", "  @notes/plan.txt"),
    ] {
        terminal.send(typed);
        terminal.see(shown);
    }
    terminal.send("@other");
    terminal.see("@other.txt");
    terminal.press("\x7f");
    turn(&rig, &terminal, "read it");
    assert!(rig.last().text().contains("the plan") && !rig.last().text().contains("not wanted"));
    terminal.press("\x03");
    terminal.finish(0);
    Terminal::open(&rig).see("▌ @notes/plan.txt");
}

#[test]
fn a_message_that_cannot_be_stored_goes_back_into_the_input() {
    let rig = Rig::new(steps([]));
    let terminal = Terminal::open(&rig);
    rig.configure(json!({"sandbox": {"mode": "landlok"}}));
    terminal.send("my long prompt");
    terminal.see("landlok");
    terminal.see("› my long prompt");
    rig.configure(json!({}));
    terminal.press("\r");
    terminal.see("DONE");
}
