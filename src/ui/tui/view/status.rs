//! Builds the lines that show the session's status and the keys that apply.

use std::time::Duration;

use ratatui::layout::Rect;

use crate::messages::text::{amount, count, dollars, one_line, tail};
use crate::ui::duration;
use crate::ui::tui::app::{ANIMATION_INTERVAL, App, Focus, Overlay};
use crate::ui::tui::dialog::Subject;
use crate::ui::tui::text::{ColorRole, Row};

const SPINNER: [&str; 8] = ["⠋", "⠙", "⠸", "⢰", "⣠", "⣄", "⡆", "⠇"];
const QUEUED_SHOWN: usize = 3;
const DOT: &str = " · ";

/// Returns the status line: the model, the context used, the cost, the sandbox and the session. The last
/// parts are left out if there is no room.
pub fn status_line(app: &App, width: usize) -> Row {
    let session_view = &app.session_view;
    let status_info = &app.status_info;
    let share = status_info
        .window
        .map(|window| (session_view.context.saturating_mul(100) / window.max(1), amount(window)));
    let context = match share {
        Some((percent, window)) => (
            if percent >= 70 { ColorRole::Warning } else { ColorRole::Muted },
            format!("{percent}% of {window}"),
        ),
        None => (ColorRole::Muted, format!("{} context", amount(session_view.context))),
    };
    let cost = match (session_view.has_unpriced_calls, session_view.cost) {
        // Before the first model call, it is not known whether the model has a price.
        (false, None) => String::new(),
        (false, Some(cost)) => dollars(cost),
        (true, None | Some(0.0)) => format!("{} tokens", amount(session_view.tokens)),
        (true, Some(cost)) => format!("over {}", dollars(cost)),
    };
    let sandbox = match status_info.sandbox.as_str() {
        "" => (ColorRole::Muted, String::new()),
        name => (
            if matches!(name, "off" | "paths") { ColorRole::Warning } else { ColorRole::Muted },
            format!("sandbox {name}"),
        ),
    };
    let model = one_line(
        session_view.model.as_ref().filter(|_| session_view.is_running()).unwrap_or(&status_info.model),
        (width / 3).max(12),
    );
    let session = format!(
        "{} {}",
        if status_info.is_elsewhere { "attached to" } else { "session" },
        status_info.session
    );
    let parts =
        [(ColorRole::Plain, model), context, (ColorRole::Muted, cost), sandbox, (ColorRole::Muted, session)];
    joined(
        parts.iter().filter(|(_, text)| !text.is_empty()).map(|(color, text)| Row::of(*color, text)),
        width,
    )
}

/// Returns the rows under the transcript, which show what the agent is doing and the queued messages.
pub fn activity(app: &App, width: usize) -> Vec<Row> {
    let agent = app.agent();
    let session_view = &app.session_view;
    let mut rows = vec![Row::default()];
    if let Some(work) = app.busy {
        rows.push(spinner(app).and(ColorRole::Muted, &format!(" {work}")));
    } else if session_view.is_running() && agent.end.is_none() && app.is_animating() {
        let waits = session_view
            .agents
            .iter()
            .filter(|agent| agent.end.is_none())
            .filter_map(|agent| agent.wait.as_ref());
        let step = match agent.wait.iter().chain(waits).find(|(until, _)| *until > app.now) {
            Some((until, why)) => {
                let left = until.since(app.now) + Duration::from_millis(999);
                Row::of(ColorRole::Warning, &format!("{why}: going on in {}", clock(left)))
            }
            None => Row::of(ColorRole::Muted, &agent.step),
        };
        let time = format!(" {}{DOT}", clock(agent.time(Some(app.now))));
        rows.push(spinner(app).and(ColorRole::Muted, &time).then(step).clipped(width));
    }
    let queued = agent.queued.iter().skip(agent.queued.len().saturating_sub(QUEUED_SHOWN));
    rows.extend(queued.map(|message| {
        Row::of(ColorRole::Muted, &format!("↳ {}", one_line(&message.text, width))).clipped(width)
    }));
    if rows.len() == 1 { Vec::new() } else { rows }
}

/// Returns the last line of the screen. It has the key hints or a flash message on the left, and indicators
/// such as the number of queued messages on the right.
pub fn hints(app: &mut App, is_scrolled_back: bool, width: usize) -> Row {
    let queued: usize = app
        .session_view
        .agents
        .iter()
        .filter(|agent| agent.end.is_none())
        .map(|agent| agent.queued.len())
        .sum();
    let is_asked_elsewhere = app.session_view.active_dialog(0).is_some()
        && (app.focus != Focus::Input || app.session_view.active_dialog(app.viewed).is_none());
    let jobs = app.session_view.jobs.len();
    let indicators = [
        is_asked_elsewhere.then(|| Row::of(ColorRole::Warning, "esc: you are asked")),
        is_scrolled_back.then(|| Row::of(ColorRole::Accent, "↓ more")),
        (queued > 0).then(|| Row::of(ColorRole::Warning, &format!("{queued} queued"))),
        (jobs > 0).then(|| Row::of(ColorRole::Muted, &count(jobs, "job"))),
        app.status_info.branch.as_ref().map(|branch| Row::of(ColorRole::Accent, &format!("⎇ {branch}"))),
        app.status_info.is_planning.then(|| Row::of(ColorRole::Accent, "plans only")),
        app.status_info.asks_before_edits.then(|| Row::of(ColorRole::Accent, "asks before edits")),
    ];
    let indicators = joined(indicators.into_iter().flatten(), width);
    let key = |(key, action): &(&str, &str)| {
        Row::of(ColorRole::Plain, key).and(ColorRole::Muted, &format!(" {action}"))
    };
    let left = match &app.flash {
        Some((_, color, text)) => Row::of(*color, text),
        None => joined(keys(app).iter().map(key), width.saturating_sub(indicators.width() + 2)),
    };
    left.beside(indicators, width)
}

/// Returns the keys that apply now, each with what it does.
fn keys(app: &mut App) -> &'static [(&'static str, &'static str)] {
    match (&app.overlay, app.focus) {
        (Some(Overlay::Help(_)), _) => return &[("esc", "close"), ("↑↓", "scroll")],
        (Some(Overlay::Picker(_)), _) => return &[("enter", "choose"), ("↑↓", "move"), ("esc", "close")],
        (_, Focus::Chat) => {
            return &[
                ("↑↓", "scroll"),
                ("←→", "pick a call"),
                ("enter", "expand"),
                ("ctrl+y", "copy"),
                ("tab", "files"),
                ("esc", "input"),
            ];
        }
        (_, Focus::Log) => {
            return &[("↑↓", "scroll"), ("ctrl+o", "whole lines"), ("esc", "input")];
        }
        (_, Focus::Files) => {
            return &[("↑↓", "scroll"), ("enter", "diff"), ("tab", "tasks"), ("esc", "input")];
        }
        (_, Focus::Tasks) => {
            return &[("↑↓", "scroll"), ("/board", "change"), ("tab", "agents"), ("esc", "input")];
        }
        (_, Focus::Agents) => {
            return &[
                ("↑↓", "select"),
                ("enter", "read"),
                ("s", "steer"),
                ("x x", "stop"),
                ("r r", "restart"),
                ("tab", "log"),
                ("esc", "input"),
            ];
        }
        (_, Focus::Input) => {}
    }
    if app.menu.entries(&app.composer).is_some() {
        return &[("↑↓", "move"), ("tab", "complete"), ("enter", "choose"), ("esc", "close")];
    }
    let is_running = app.session_view.is_running();
    let has_answer = app.session_view.tokens > 0;
    if app.active_dialog().is_some_and(|dialog| dialog.choices.is_empty()) {
        return &[("enter", "answer"), ("esc", "dismiss")];
    }
    match app.active_dialog().map(|dialog| (&dialog.subject, dialog.ticks.is_some(), dialog.is_seen)) {
        Some((Subject::Approval(..), _, false)) => {
            &[("enter", "sends your message first"), ("ctrl+u", "clears it")]
        }
        Some((Subject::Approval(..), ..)) => {
            &[("↑↓", "choose"), ("enter", "answer"), ("esc esc", "interrupt")]
        }
        Some((_, true, _)) => &[("↑↓", "move"), ("space", "tick"), ("enter", "answer"), ("esc", "dismiss")],
        Some(_) => &[("↑↓", "choose"), ("enter", "answer"), ("esc", "dismiss")],
        None if is_running => &[
            ("enter", "steer"),
            ("esc esc", "interrupt"),
            ("ctrl+s", "agents"),
            ("ctrl+o", "expand"),
            ("?", "help"),
        ],
        None if has_answer => &[
            ("?", "help"),
            ("ctrl+y", "copy"),
            ("ctrl+o", "expand"),
            ("tab", "panes"),
            ("ctrl+j", "new line"),
            ("ctrl+c", "quit"),
        ],
        None => &[
            ("?", "help"),
            ("enter", "send"),
            ("ctrl+j", "new line"),
            ("shift+tab", "ask before edits"),
            ("ctrl+c", "quit"),
        ],
    }
}

/// Returns the hint that the input shows while it is empty.
pub fn placeholder(app: &mut App) -> &'static str {
    match app.active_dialog().map(|dialog| dialog.placeholder()) {
        Some(words) => words,
        None if app.agent().end.is_some() => "This agent has ended",
        None if app.session_view.is_running() => "Steer the agent while it works",
        None => "Ask anything; / lists commands, @ attaches a file, ! runs a command",
    }
}

/// Returns the rows that fill the chat of a new session.
pub fn welcome(app: &App, area: Rect) -> Vec<Row> {
    let width = usize::from(area.width);
    let folder = &app.status_info.workspace;
    let end = tail(folder, width.saturating_sub(4));
    let lines = [
        Row::of(ColorRole::Accent.bold(), "hakase")
            .and(ColorRole::Muted, concat!(" ", env!("CARGO_PKG_VERSION"))),
        Row::of(ColorRole::Plain, "the agent that you can leave alone"),
        Row::default(),
        Row::of(ColorRole::Muted, &format!("{}{end}", if end.len() < folder.len() { "…" } else { "" })),
    ];
    let above = vec![Row::default(); usize::from(area.height).saturating_sub(lines.len()) / 2];
    let centred =
        |row: Row| Row::of(ColorRole::Plain, &" ".repeat(width.saturating_sub(row.width()) / 2)).then(row);
    above.into_iter().chain(lines.map(centred)).collect()
}

pub fn spinner(app: &App) -> Row {
    let frame = (app.now.0.unsigned_abs() / ANIMATION_INTERVAL.as_millis() as u64) as usize;
    Row::of(ColorRole::Accent, if app.is_animating() { SPINNER[frame % SPINNER.len()] } else { "●" })
}

/// Formats a duration without fractions of a second, which is calmer to watch.
pub fn clock(time: Duration) -> String {
    if time.as_secs() < 10 { format!("{}s", time.as_secs()) } else { duration(time) }
}

/// Joins as many of the parts as fit, with dots between them.
fn joined(parts: impl Iterator<Item = Row>, width: usize) -> Row {
    let mut row = Row::default();
    for part in parts {
        let gap = Row::of(ColorRole::Rule, if row.pieces.is_empty() { "" } else { DOT });
        if row.width() + gap.width() + part.width() > width {
            break;
        }
        row = row.then(gap).then(part);
    }
    row
}
