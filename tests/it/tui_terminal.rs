//! The TUI and its terminal: pastes, wide characters, streaming, the editor, and every way out.

use rustix::process::Signal;

use crate::support::*;

#[test]
fn a_paste_is_one_message_with_any_line_end_marked_or_not() {
    let rig = Rig::new(steps([]));
    let terminal = Terminal::open(&rig);
    for (number, end) in ["\r", "\n", "\r\n"].repeat(2).into_iter().enumerate() {
        let lines = ["有几个问题:", "\ttwo @a", &format!("三 {number}")];
        terminal.press("테스트");
        terminal.press(&if number < 3 {
            lines.join(end)
        } else {
            format!("\x1b[200~{}\x1b[201~", lines.join(end))
        });
        terminal.see(&format!("│   三 {number}"));
        assert_eq!(rig.request_count(), number);
        terminal.press("\r");
        rig.wait_for_requests(number + 1);
        has(&rig.last().text(), &[&format!("테스트{}", lines.join("\n"))]);
    }
}

#[test]
fn a_paste_past_the_limit_is_refused_and_the_draft_stays() {
    let rig = Rig::new(steps([]));
    let terminal = Terminal::open(&rig);
    terminal.press("mine");
    terminal.press(&format!("\x1b[200~{}\x1b[201~", "x".repeat((4 << 20) + 1)));
    terminal.see("at most 4 MiB");
    terminal.see("› mine ");
}

#[test]
fn a_wide_character_wraps_whole_and_the_cursor_stands_at_the_caret() {
    let rig = Rig::new(steps([]));
    let terminal = Terminal::open(&rig);
    let caret = |row, column| terminal.until("the cursor", |_| terminal.cursor() == (row, column));
    terminal.press(&"x".repeat(113));
    caret(37, 117);
    terminal.press("中文 ");
    terminal.see("│   中文");
    caret(37, 9);
    terminal.press("\x7f\x7f");
    caret(37, 6);
    for (columns, rows) in [(26, 10), (1, 1), (120, 40)] {
        terminal.resize(columns, rows);
    }
    terminal.press("\r");
    terminal.see("DONE");
    assert_eq!(rig.last().goal, "x".repeat(113) + "中");
}

#[test]
fn a_long_stream_clears_nothing_and_outside_text_controls_nothing() {
    let text = |number: usize| json!({"choices": [{"delta": {"content": format!("line {number} \x1b]0;x\x07\x1b[2J\n")}}]});
    let end = json!({"choices": [{"delta": {}, "finish_reason": "stop"}]});
    let rig = Rig::new(steps([stream((0..5_000).map(text).chain([end]))]))
        .configured(json!({"loop_guard": {"max_text_without_tool": 10_000_000}}));
    let terminal = Terminal::open(&rig);
    let before = terminal.output().len();
    terminal.send("go");
    terminal.see("line 4999 \\u{1b}]0;x");
    let output = terminal.output().split_off(before);
    assert!(["\x1b[2J", "\x1b[J", "\x1b]0"].iter().all(|sequence| !output.contains(sequence)));
    assert!(output.split("\x1b[?2026h").all(|frame| frame.len() < 20_000));
}

#[test]
fn the_editor_gets_the_terminal_and_the_draft_but_no_key() {
    let rig = Rig::new(steps([]));
    rig.write("edit.sh", "echo editing$HAKASE_API_KEY.; read line; echo \" $line\" >> \"$1\"");
    let terminal = Terminal::start(&rig, &format!("env 'EDITOR=sh edit.sh' HAKASE_API_KEY={KEY} $0"));
    terminal.see("Ask anything");
    terminal.press("begun\x07");
    terminal.see("editing.");
    assert!(terminal.is_restored());
    terminal.send("and ended");
    terminal.see("› begun and ended");
}

#[test]
fn the_terminal_is_restored_by_every_way_out_and_the_run_can_be_resumed() {
    for signal in [None, Some(Signal::TERM), Some(Signal::HUP), Some(Signal::INT)] {
        let rig = Rig::new(steps([exec(HELD)]));
        let terminal = Terminal::start(&rig, "$0 --session s go");
        wait_for("the command to start", || !rig.words("log").is_empty());
        assert!(!terminal.is_restored());
        match signal {
            Some(signal) => terminal.process.signal(signal),
            None => terminal.send("/quit"),
        }
        terminal.finish(130);
        rig.wait_until_no_process_is_left();
        assert_eq!(rig.run(&["resume", "s"]).out, "DONE\n");
    }
}

#[test]
fn ctrl_z_gives_the_terminal_to_the_shell_and_fg_takes_it_back() {
    let rig = Rig::new(steps([]));
    let terminal = Terminal::start(&rig, r#"sh -mc '$0; echo suspended; read line; fg' $0"#);
    terminal.see("Ask anything");
    terminal.press("a draft\x1a");
    terminal.see("suspended");
    assert!(terminal.is_restored());
    terminal.press("\r");
    terminal.see("› a draft");
    terminal.press("\x03\x03");
    terminal.finish(0);
}

#[test]
fn ctrl_c_clears_the_input_and_then_interrupts_and_then_quits() {
    let rig = Rig::new(steps([exec(HELD)]));
    let terminal = Terminal::open(&rig);
    terminal.send("go");
    terminal.see("│ so-far");
    terminal.press("half a thought");
    terminal.see("half a thought");
    terminal.press("\x03");
    terminal.see_no("half a thought");
    assert_eq!(rig.status(), "running");
    terminal.press("\x1b[A");
    terminal.see("› half a thought");
    terminal.press("\x03\x03");
    terminal.see("interrupted: stopped by the user");
    terminal.press("\x03");
    terminal.finish(0);
}

#[test]
fn the_wheel_scrolls_the_chat() {
    let rig = Rig::new(steps([say(&(1..=90).map(|n| format!("line-{n}.\n\n")).collect::<String>())]));
    let terminal = Terminal::open(&rig);
    terminal.send("go");
    terminal.see("Ask anything");
    terminal.see("line-90.");
    terminal.press(&"\x1b[<64;5;5M".repeat(70));
    terminal.see("line-1.");
    terminal.press(&"\x1b[<65;5;5M".repeat(70));
    terminal.see("line-90.");
}
