//! Draws the supervision tree, with each agent's goal, step, time, tokens and restarts.

use std::time::Duration;

use super::status::{clock, spinner};
use crate::messages::text::amount;
use crate::messages::{ActorState, ActorView, Status};
use crate::ui::tui::agent_tree::TreeEntry;
use crate::ui::tui::app::{App, Focus};
use crate::ui::tui::pane::highlighted;
use crate::ui::tui::session_view::Agent;
use crate::ui::tui::text::{ColorRole, Row};

/// An agent is shown as idle only after it has been silent for this long.
const MIN_IDLE_SHOWN: Duration = Duration::from_secs(3);

/// Returns the rows that fit, and whether more follow. They include the selected actor.
pub fn rows(app: &App, width: usize, height: usize) -> (Vec<Row>, bool) {
    let entries = app.agent_tree.entries(&app.session_view);
    let position = app.agent_tree.selected_index(&entries);
    let rows_at =
        |at: usize| entry_rows(app, &entries[at], app.focus == Focus::Agents && at == position, width);
    let first = position.saturating_sub(height);
    let mut rows: Vec<Row> = (first..entries.len().min(position + 1)).flat_map(rows_at).collect();
    rows.drain(..rows.len().saturating_sub(height));
    rows.extend((position + 1..entries.len()).flat_map(rows_at).take(height + 1 - rows.len()));
    let has_more = rows.len() > height;
    rows.truncate(height);
    (rows, has_more)
}

/// Returns the rows of one entry. An agent has several, and any other actor has one.
fn entry_rows(
    app: &App,
    TreeEntry { branch_lines, actor, agent, is_alive }: &TreeEntry,
    is_selected: bool,
    width: usize,
) -> Vec<Row> {
    let agent = agent.map(|index| &app.session_view.agents[index]);
    let restarts = actor.restarts.max(agent.map_or(0, |agent| agent.restarts));
    let name = match (actor.state, agent) {
        (ActorState::Failed, _) => Row::of(ColorRole::Bad, &format!("✗ {}", actor.id)),
        (ActorState::Restarting, _) => Row::of(ColorRole::Warning, &format!("↻ {}", actor.id)),
        (_, Some(agent)) => {
            mark(app, agent, *is_alive).and(ColorRole::Plain.bold(), &format!(" {}", actor.id))
        }
        (_, None) => Row::of(ColorRole::Muted, &actor.id),
    };
    let head =
        Row::of(ColorRole::Rule, branch_lines).then(if is_selected { highlighted(name) } else { name });
    let restarts =
        Row::of(ColorRole::Warning, &if restarts > 0 { format!(" ↻{restarts}") } else { String::new() });
    let Some(agent) = agent else {
        return vec![head.then(restarts).and(ColorRole::Muted, &format!(" {}", actor.step)).clipped(width)];
    };

    let lead = Row::of(ColorRole::Rule, &(branch_lines.replace('├', "│").replace('└', " ") + "  "));
    let head = head.then(restarts);
    let time = agent.time(app.session_view.is_running().then_some(app.now));
    let figures = Row::of(ColorRole::Muted, &format!("{} · {}", clock(time), amount(agent.tokens)));
    let mut rows = match head.width() + figures.width() < width {
        true => vec![head.beside(figures, width)],
        false => vec![head.clipped(width), lead.clone().then(figures).clipped(width)],
    };
    if !agent.id.is_orchestrator() {
        rows.push(lead.clone().and(ColorRole::Plain, &agent.goal).clipped(width));
    }
    let step = match agent.end {
        Some(Status::Completed) => None,
        Some(status) => Some(status.name()),
        None => app.session_view.is_running().then_some(agent.step.as_str()),
    };
    let idle = if agent.end.is_none() { idle_time(actor) } else { String::new() };
    rows.extend(step.map(|step| lead.and(ColorRole::Muted, &(idle + step)).clipped(width)));
    rows
}

/// Returns "idle 12s · " for an actor that has been silent for a while, and otherwise nothing.
pub fn idle_time(actor: &ActorView) -> String {
    let idle = Duration::from_millis(actor.idle_ms);
    if idle >= MIN_IDLE_SHOWN { format!("idle {} · ", clock(idle)) } else { String::new() }
}

/// Returns the symbol for an agent's state.
fn mark(app: &App, agent: &Agent, is_alive: bool) -> Row {
    match agent.end {
        Some(Status::Completed) => Row::of(ColorRole::Good, "✓"),
        Some(_) => Row::of(ColorRole::Bad, "✗"),
        None if is_alive && app.session_view.is_running() => spinner(app),
        None => Row::of(ColorRole::Muted, "○"),
    }
}
