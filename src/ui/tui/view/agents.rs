//! The supervision tree, with each agent's goal, step, time, tokens and restarts.

use std::time::Duration;

use super::status::{clock, spinner};
use crate::messages::text::amount;
use crate::messages::{ActorState, Status};
use crate::ui::tui::agent_tree::Member;
use crate::ui::tui::app::{App, Focus};
use crate::ui::tui::pane::highlighted;
use crate::ui::tui::session_view::Agent;
use crate::ui::tui::text::{ColorRole, Row};

/// A shorter silence is not worth showing.
const QUIET: Duration = Duration::from_secs(3);

/// Those that fit, and whether more follow. The selected actor is among them.
pub fn rows(app: &App, width: usize, height: usize) -> (Vec<Row>, bool) {
    let members = app.roll.members(&app.session_view);
    let position = app.roll.position(&members);
    let of = |at: usize| member(app, &members[at], app.focus == Focus::Agents && at == position, width);
    let first = position.saturating_sub(height);
    let mut rows: Vec<Row> = (first..members.len().min(position + 1)).flat_map(of).collect();
    rows.drain(..rows.len().saturating_sub(height));
    rows.extend((position + 1..members.len()).flat_map(of).take(height + 1 - rows.len()));
    let has_more = rows.len() > height;
    rows.truncate(height);
    (rows, has_more)
}

fn member(
    app: &App,
    Member { twigs, actor, agent, is_alive }: &Member,
    is_selected: bool,
    width: usize,
) -> Vec<Row> {
    let agent = agent.map(|place| &app.session_view.agents[place]);
    let restarts = actor.restarts.max(agent.map_or(0, |agent| agent.restarts));
    let name = match (actor.state, agent) {
        (ActorState::Failed, _) => Row::of(ColorRole::Bad, &format!("✗ {}", actor.id)),
        (ActorState::Restarting, _) => Row::of(ColorRole::Warning, &format!("↻ {}", actor.id)),
        (_, Some(agent)) => {
            mark(app, agent, *is_alive).and(ColorRole::Plain.bold(), &format!(" {}", actor.id))
        }
        (_, None) => Row::of(ColorRole::Muted, &actor.id),
    };
    let head = Row::of(ColorRole::Rule, twigs).then(if is_selected { highlighted(name) } else { name });
    let restarts =
        Row::of(ColorRole::Warning, &if restarts > 0 { format!(" ↻{restarts}") } else { String::new() });
    let Some(agent) = agent else {
        return vec![head.then(restarts).and(ColorRole::Muted, &format!(" {}", actor.step)).clipped(width)];
    };

    let lead = Row::of(ColorRole::Rule, &(twigs.replace('├', "│").replace('└', " ") + "  "));
    let (head, time) = (head.then(restarts), agent.time(app.session_view.is_running().then_some(app.now)));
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
    let idle = Duration::from_millis(actor.idle_ms);
    let idle = if agent.end.is_none() && idle >= QUIET {
        format!("idle {} · ", clock(idle))
    } else {
        String::new()
    };
    rows.extend(step.map(|step| lead.and(ColorRole::Muted, &(idle + step)).clipped(width)));
    rows
}

fn mark(app: &App, agent: &Agent, is_alive: bool) -> Row {
    match agent.end {
        Some(Status::Completed) => Row::of(ColorRole::Good, "✓"),
        Some(_) => Row::of(ColorRole::Bad, "✗"),
        None if is_alive && app.session_view.is_running() => spinner(app),
        None => Row::of(ColorRole::Muted, "○"),
    }
}
