//! Snapshots of each view, drawn from events at a fixed time. `INSTA_UPDATE=always cargo test` rewrites them.

use insta::assert_snapshot;
use ratatui::layout::Rect;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use super::app::App;
use super::terminal::{Input, Key};
use super::text::{ColorRole, Row};
use super::{
    Choice, Confirmation, Draft, DraftAttachment, PickerKind, StatusInfo, UiRequest, UiUpdate, markdown, view,
};
use crate::config::{Environment, Preferences};
use crate::messages::{Priority, Task, TaskId, TaskStatus, Timestamp};

const ANSWER: &str = "# Report\n\nSee **this** and [the docs](https://example.org).\n\n1. one\n   - nested `code`\n2. two\n\n\
                      > quoted\n\n| Name | Size |\n|---|--:|\n| 中文 | 7 |\n| a name so long that it has to wrap in the \
                      narrow table of a small terminal | 1200 |\n\n```rust\nfn main() {}\n```\n\nNo \x1b[2J escape.";

fn app() -> App {
    let preferences = Preferences { theme: None, shows_thinking: false, notifies: true };
    let status_info = StatusInfo {
        branch: None,
        session: "s".into(),
        workspace: "~/work".into(),
        model: "m".into(),
        window: Some(10_000),
        sandbox: "landlock".into(),
        asks_before_edits: false,
        is_planning: false,
        is_elsewhere: false,
    };
    let mut app = App::new(&Environment::default(), &preferences, status_info);
    app.now = Timestamp(5_000);
    app.apply_update(UiUpdate::Opened(Vec::new(), None));
    app
}

fn running(events: Value) -> App {
    let mut app = app();
    apply_events(
        &mut app,
        json!([{"type": "session_started", "workspace": "/w", "resumed": false}, {"type": "prompt", "text": "go"}]),
    );
    apply_events(&mut app, events);
    app
}

fn apply_events(app: &mut App, events: Value) {
    for mut event in events.as_array().unwrap().clone() {
        event["session"] = "s".into();
        event["at"] = 0.into();
        app.apply_event(serde_json::from_value(event).unwrap());
    }
}

fn press(app: &mut App, keys: &[Key]) {
    for key in keys {
        app.handle_input(Input::Key(*key));
    }
}

fn write(app: &mut App, text: &str) {
    for c in text.chars() {
        app.handle_input(Input::Key(Key::Char(c)));
    }
}

/// Draws a frame and returns its text. The log's times depend on the time zone, so they are masked.
fn screen(app: &mut App, width: u16, height: u16) -> String {
    let (cells, _) = view::draw(app, Rect::new(0, 0, width, height));
    let line = |y| {
        let mut line = String::new();
        while line.width() < width.into() {
            line += cells[(line.width() as u16, y)].symbol();
        }
        line.trim_end().replace(&Timestamp(0).clock(), "hh:mm:ss")
    };
    (0..height).map(line).collect::<Vec<_>>().join("\n")
}

/// Returns an app with two sub-agents, one finished and one at work.
fn team() -> App {
    let delegation = |call: &str, agent: &str, goal: &str| {
        json!([{"type": "tool_started", "call": call, "tool": "delegate_task", "summary": goal},
            {"type": "delegation_started", "call": call, "sub_agent": agent, "role": "general_purpose", "goal": goal, "origin": "fresh"},
            {"type": "prompt", "agent": agent, "text": goal}])
    };
    let mut app = running(delegation("1", "general_purpose-1", "Count the rows"));
    apply_events(&mut app, delegation("2", "general_purpose-2", "Run the tests"));
    let second = "general_purpose-2";
    apply_events(
        &mut app,
        json!([{"type": "delegation_finished", "call": "1", "sub_agent": "general_purpose-1", "status": "completed", "tool_calls": 1, "files_written": []},
            {"type": "usage", "agent": second, "model": "m", "input_tokens": 1200, "cached_tokens": 0, "cache_write_tokens": 0, "output_tokens": 40, "cost_usd": 0.25},
            {"type": "actor_restarted", "agent": second, "actor": second, "reason": "a panic"},
            {"type": "tool_started", "agent": second, "call": "3", "tool": "system_exec", "summary": "cargo test"},
            {"type": "status", "text": "waiting for 1 sub-agent"}]),
    );
    let actor = |id: &str, role: &str, parent: Option<&str>| json!({"id": id, "role": role, "parent": parent, "restarts": 0, "state": "running", "step": "", "idle_ms": 0});
    let tree = json!([
        actor("root", "supervisor", None),
        actor("ui", "ui", Some("root")),
        actor("session", "supervisor", Some("root")),
        actor("orchestrator", "orchestrator", Some("session")),
        actor(second, "general_purpose", Some("session"))
    ]);
    app.apply_update(UiUpdate::Tree(serde_json::from_value(tree).unwrap()));
    app.apply_update(UiUpdate::Tasks(vec![task()]));
    app
}

fn task() -> Task {
    Task {
        id: TaskId(1),
        title: "Ship it".into(),
        description: String::new(),
        status: TaskStatus::InProgress,
        priority: Priority::Medium,
        dependencies: Vec::new(),
        blocked_by: Vec::new(),
        assignee: None,
        parent_id: None,
        tags: Vec::new(),
        result: None,
        error: None,
        session: None,
        created_at: Timestamp(0),
        updated_at: Timestamp(0),
    }
}

fn approval() -> Value {
    json!([{"type": "approval_requested", "agent": "general_purpose-1", "call": "1", "tool": "patch",
        "action": "a.rs\n- old\n+ new", "reason": "sandbox.permissions says so"}])
}

#[test]
fn a_new_session() {
    assert_snapshot!(screen(&mut app(), 80, 14));
}

#[test]
fn an_answer_in_markdown() {
    let events = json!([{"type": "thinking", "text": "Let me see."}, {"type": "text", "text": ANSWER}, {"type": "turn_ended", "status": "completed"}]);
    let mut app = running(events);
    assert!(!screen(&mut app, 60, 32).contains("Let me see"));
    press(&mut app, &[Key::Ctrl('t')]);
    assert_snapshot!(screen(&mut app, 60, 32));
}

#[test]
fn calls_a_diff_a_retry_and_a_queued_message() {
    let mut app = running(json!([
        {"type": "tool_started", "call": "1", "tool": "patch", "summary": "a.rs"},
        {"type": "tool_finished", "call": "1", "tool": "patch", "ok": true, "output": "",
         "changes": [{"path": "a.rs", "kind": "modified", "added": 1, "removed": 1, "diff": "@@ -9,2 +9,2 @@\n same\n-old\n+new"}]},
        {"type": "tool_started", "call": "2", "tool": "system_exec", "summary": "make"},
        {"type": "tool_finished", "call": "2", "tool": "system_exec", "ok": false, "output": "no rule\n[exit code 2]",
         "changes": [{"path": "a.o", "kind": "created", "added": 1, "removed": 0, "diff": "@@ -0,0 +1 @@\n+x"}]},
        {"type": "text_delta", "text": "a reply that the retry replaces"},
        {"type": "retrying", "attempt": 2, "max_attempts": 8, "delay_ms": 900, "until": 12_000, "reason": "HTTP 503"},
        {"type": "interjection", "text": "use metric units", "entry": 9}]));
    let folded = screen(&mut app, 80, 22);
    assert!(folded.contains("no rule") && !folded.contains("[exit code 2]"));
    press(&mut app, &[Key::Tab, Key::Enter]);
    assert_snapshot!(screen(&mut app, 80, 22));
}

#[test]
fn the_side_panes() {
    let mut app = team();
    let work = screen(&mut app, 140, 24);
    press(&mut app, &[Key::Ctrl('s')]);
    assert_snapshot!(format!("{work}\n\n{}", screen(&mut app, 140, 32)));
}

#[test]
fn a_narrow_terminal_shows_the_tree_in_the_chats_place_and_then_an_agents_transcript() {
    let mut app = team();
    press(&mut app, &[Key::Ctrl('s')]);
    let tree = screen(&mut app, 80, 17);
    press(&mut app, &[Key::Char('s')]);
    assert_snapshot!(format!("{tree}\n\n{}", screen(&mut app, 80, 15)));
}

#[test]
fn a_question_with_several_choices() {
    let mut app = running(
        json!([{"type": "question", "call": "1", "question": "Which?", "choices": ["red", "teal", "blue"], "multi_select": true}]),
    );
    press(&mut app, &[Key::Char(' '), Key::Up, Key::Char(' ')]);
    assert_snapshot!(screen(&mut app, 80, 14));
    press(&mut app, &[Key::Enter]);
    assert!(matches!(app.requests.last(), Some(UiRequest::Send(_, draft)) if draft.text == "red; blue"));
}

#[test]
fn an_approval() {
    assert_snapshot!(screen(&mut running(approval()), 80, 16));
}

#[test]
fn a_confirmation() {
    let mut app = app();
    app.apply_update(UiUpdate::Confirm(Confirmation {
        question: "Resume session x?".into(),
        details: "port it".into(),
        yes: UiRequest::Resume(None),
    }));
    assert_snapshot!(screen(&mut app, 80, 10));
}

#[test]
fn the_help() {
    let mut app = app();
    write(&mut app, "?");
    assert_snapshot!(screen(&mut app, 80, 62));
}

#[test]
fn the_menus() {
    let mut app = app();
    write(&mut app, "/co");
    let commands = screen(&mut app, 80, 10);
    press(&mut app, &[Key::Ctrl('u')]);
    for attachment in [DraftAttachment::File("a.txt".into()), DraftAttachment::Image([0].into())] {
        app.apply_update(UiUpdate::Attached(attachment));
    }
    write(&mut app, "explain @main");
    app.apply_update(UiUpdate::Files(
        ["docs/domain.md", "README.md", "src/main.rs"].map(String::from).into(),
    ));
    assert_snapshot!(format!("{commands}\n\n{}", screen(&mut app, 80, 10)));
}

#[test]
fn the_session_picker() {
    let choice = |label: &str, detail: &str| Choice {
        label: label.into(),
        detail: detail.into(),
        is_current: false,
        request: UiRequest::Open(Some(label.into())),
    };
    let mut app = app();
    write(&mut app, "/sessions");
    press(&mut app, &[Key::Enter]);
    app.apply_update(UiUpdate::Choices(
        PickerKind::Sessions,
        vec![choice("port the parser", "a · paused"), choice("plot", "b"), choice("tidy", "c")],
    ));
    write(&mut app, "pars");
    app.apply_update(UiUpdate::SearchResults("pars".into(), vec![choice("plot", "…a sparse matrix · b")]));
    assert_snapshot!(screen(&mut app, 80, 14));
}

#[test]
fn no_key_meant_for_a_message_answers_a_request() {
    let mut app = running(json!([]));
    write(&mut app, "y");
    apply_events(&mut app, approval());
    screen(&mut app, 80, 24);
    press(&mut app, &[Key::Enter]);
    screen(&mut app, 80, 24);
    press(&mut app, &[Key::Enter]);
    assert!(matches!(app.requests.last(), Some(UiRequest::Send(_, draft)) if draft.text == "y"));
    press(&mut app, &[Key::Down, Key::Enter]);
    assert!(matches!(app.requests.last(), Some(UiRequest::Decide(_, decision)) if decision.approved));
}

#[test]
fn code_is_coloured_alike_whether_streamed_or_whole() {
    let source = "```python\nx = \"\"\"a\nb\"\"\"\nif x: pass  # c\n```";
    let mut streaming = markdown::Highlighter::default();
    let streamed = (1..=source.len())
        .map(|end| markdown::rows(source.split_at(end).0, 40, &mut streaming))
        .collect::<Vec<_>>();
    let whole = markdown::rows(source, 40, &mut Default::default());
    assert_eq!(streamed.last(), Some(&whole));
    let colors = |row: &Row| row.pieces.iter().map(|(style, _)| style.color).collect::<Vec<_>>();
    assert_eq!(colors(&whole[2]), [ColorRole::Plain, ColorRole::Literal]);
    assert!(colors(&whole[3]).contains(&ColorRole::Keyword) && colors(&whole[3]).contains(&ColorRole::Muted));
}

#[test]
fn the_reading_position_outlasts_new_text_and_any_resize() {
    let lines = |range: std::ops::Range<u32>| {
        range.map(|n| format!("line {n} 中文 👩‍🔬 {}\n", "word ".repeat(9))).collect::<String>()
    };
    let mut app = running(json!([{"type": "text_delta", "text": lines(0..200)}]));
    screen(&mut app, 120, 40);
    press(&mut app, &[Key::PageUp]);
    let top =
        |app: &mut App, width, height| screen(app, width, height).split("中").next().unwrap().to_owned();
    let before = top(&mut app, 120, 40);
    apply_events(&mut app, json!([{"type": "text_delta", "text": lines(200..400)}]));
    assert_eq!(top(&mut app, 26, 10), before);
    top(&mut app, 1, 1);
    apply_events(&mut app, json!([{"type": "heard", "upto": 3}, {"type": "text", "text": lines(0..400)}]));
    assert_eq!(top(&mut app, 120, 40), before);
}

#[test]
fn no_keys_at_any_size_make_it_panic() {
    use Key::*;
    let mut random = fastrand::Rng::with_seed(11);
    let mut keys = vec![
        Enter, NewLine, Tab, BackTab, Esc, Backspace, Delete, Up, Down, Left, Right, WordLeft, WordRight,
    ];
    keys.extend(
        [Home, End, PageUp, PageDown].into_iter().chain("/@?中é\u{301}\u{200d}👩 sxgGthe".chars().map(Char)),
    );
    keys.extend("aekuwtoy".chars().map(Ctrl));
    for round in 0..60 {
        let mut app = team();
        apply_events(&mut app, json!([{"type": "text", "text": ANSWER.replace("rust", "")}]));
        apply_events(&mut app, if round % 3 == 0 { approval() } else { json!([]) });
        app.apply_update(UiUpdate::Files(["中/a.rs".to_owned()].into()));
        for _ in 0..80 {
            app.handle_input(match random.u8(..12) {
                0 => Input::Paste("a\tb\x1b[0m\n中文".into()),
                1 => Input::Click { x: random.u16(..120), y: random.u16(..30) },
                _ => Input::Key(*random.choice(&keys).unwrap()),
            });
            let area = Rect::new(0, 0, random.choice([1, 2, 5, 9, 30, 101]).unwrap(), random.u16(1..28));
            let (cells, cursor) = view::draw(&mut app, area);
            assert!(cursor.is_none_or(|cursor| area.contains(cursor)));
            assert!(cells.content.iter().all(|cell| !cell.symbol().contains(char::is_control)));
        }
    }
}

#[test]
fn no_markdown_overflows_its_width() {
    let mut random = fastrand::Rng::with_seed(5);
    let parts = [
        "\n",
        "\n\n",
        "> ",
        "- ",
        "1. ",
        "# ",
        "```",
        "|a|b|\n|-|-|\n",
        "|",
        "**",
        "[x](y)",
        "中文 ",
        "word ",
        "\t",
        "&#27;",
        "<b>",
    ];
    for _ in 0..2_000 {
        let source: String = (0..random.usize(..24)).map(|_| random.choice(parts).unwrap()).collect();
        let rows = markdown::rows(&source.replace("```", "```\n"), 30, &mut Default::default());
        assert!(
            rows.iter().all(|row| row.width() <= 30 && !row.text().contains(char::is_control)),
            "{source:?}"
        );
    }
}

fn question() -> Value {
    json!([{"type": "question", "call": "q", "question": "Which?", "choices": [], "multi_select": false}])
}

fn sent(app: &App) -> Vec<(&str, &str)> {
    let requests = app.requests.iter();
    requests
        .filter_map(|request| {
            if let UiRequest::Send(to, draft) = request { Some((to.as_str(), &*draft.text)) } else { None }
        })
        .collect()
}

#[test]
fn a_message_that_a_question_overtakes_is_not_its_answer() {
    let mut app = running(json!([]));
    write(&mut app, "also this");
    apply_events(&mut app, question());
    for answer in ["", "blue"] {
        screen(&mut app, 80, 24);
        write(&mut app, answer);
        press(&mut app, &[Key::Enter]);
    }
    apply_events(&mut app, json!([{"type": "interjection", "text": "blue", "entry": 9}]));
    app.tick();
    assert_eq!((sent(&app), app.composer.text()), (vec![("orchestrator", "blue")], "also this"));
}

#[test]
fn what_is_typed_to_a_sub_agent_answers_nobody_else() {
    let mut app = team();
    apply_events(&mut app, question());
    app.viewed = 2;
    assert!(screen(&mut app, 80, 24).contains("you are asked"));
    write(&mut app, "use pytest");
    press(&mut app, &[Key::Enter]);
    assert_eq!(sent(&app), [("general_purpose-2", "use pytest")]);
}

#[test]
fn one_esc_dismisses_a_question_and_two_only_interrupt() {
    for (keys, expected) in
        [(&[Key::Esc][..], UiRequest::Dismiss("q".into())), (&[Key::Esc, Key::Esc], UiRequest::Interrupt)]
    {
        let mut app = running(question());
        app.requests.clear();
        press(&mut app, keys);
        app.now = Timestamp(6_000);
        app.tick();
        app.requests.retain(|request| *request != UiRequest::Tree);
        assert_eq!(app.requests, [expected]);
    }
}

#[test]
fn the_first_prompt_waits_while_trust_is_asked_for() {
    let mut app = app();
    let yes = UiRequest::Trust(Default::default());
    app.apply_update(UiUpdate::Confirm(Confirmation {
        question: "Trust?".into(),
        details: String::new(),
        yes: yes.clone(),
    }));
    app.apply_update(UiUpdate::Unsent(Draft { text: "fix it".into(), attachments: Vec::new() }));
    press(&mut app, &[Key::Char('y'), Key::Enter]);
    app.tick();
    assert_eq!((app.requests.last(), app.composer.text()), (Some(&yes), "fix it"));
}

#[test]
fn long_choices_scroll_under_their_question() {
    let choices = ["a", "b", "c", "LAST"].map(|word| format!("{word} ").repeat(300 / word.len()));
    let mut app = running(
        json!([{"type": "question", "call": "q", "question": "One\nTwo?", "choices": choices, "multi_select": false}]),
    );
    press(&mut app, &[Key::Down; 3]);
    let shown = screen(&mut app, 80, 24);
    assert!(shown.contains("Two?") && shown.contains("❯ 4. LAST"), "{shown}");
}

#[test]
fn a_cost_is_shown_only_once_a_price_is_known() {
    let usage = |cost: Option<f64>| json!([{"type": "usage", "model": "m", "input_tokens": 90, "cached_tokens": 0, "cache_write_tokens": 0, "output_tokens": 10, "cost_usd": cost}]);
    for (events, status) in [
        (json!([]), "of 10k · sandbox"),
        (usage(None), "of 10k · 100 tokens · sandbox"),
        (usage(Some(0.0)), "of 10k · $0.00 · sandbox"),
        (usage(Some(0.25)), "of 10k · $0.25 · sandbox"),
        (json!([usage(Some(0.25))[0], usage(None)[0]]), "of 10k · over $0.25 · sandbox"),
    ] {
        let shown = screen(&mut running(events), 80, 14);
        assert!(shown.contains(status), "{shown}");
    }
}

#[test]
fn undo_takes_all_a_turn_or_both() {
    let preview = |all, turn| Some(UiRequest::PreviewUndo { all, turn });
    for (command, expected) in [
        ("/undo", preview(false, None)),
        ("/undo all", preview(true, None)),
        ("/undo --all", preview(true, None)),
        ("/undo 2", preview(false, Some(2))),
        ("/undo all 2", preview(true, Some(2))),
        ("/undo 2 all", preview(true, Some(2))),
        ("/undo 0", None),
        ("/undo -1", None),
        ("/undo 1 2", None),
        ("/undo everything", None),
    ] {
        let mut app = app();
        app.paste(command);
        app.requests.clear();
        press(&mut app, &[Key::Enter]);
        assert_eq!(app.requests.pop(), expected, "{command}");
        assert_eq!(screen(&mut app, 80, 14).contains("/undo takes"), expected.is_none(), "{command}");
    }
}
