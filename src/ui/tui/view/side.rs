//! Draws the panes beside the chat. They show the work: the changed files, what is running, and the tasks. While the
//! supervision tree or the log has the focus, those two take their place.

use ratatui::layout::{Margin, Rect};

use super::canvas::{Canvas, take_bottom};
use super::{agents, status};
use crate::ui::tui::app::{App, Focus};
use crate::ui::tui::text::{ColorRole, Row};

/// In a lower space than this, only one pane is drawn.
const MIN_HEIGHT_FOR_SEVERAL: u16 = 15;
/// The rows that a pane's frame takes.
const FRAME_ROWS: usize = 2;

pub fn draw(app: &mut App, canvas: &mut Canvas, mut area: Rect) {
    let height = usize::from(area.height);
    let width = usize::from(area.width.saturating_sub(4));
    match app.focus {
        Focus::Input | Focus::Chat if area.height < MIN_HEIGHT_FOR_SEVERAL => {
            pane(app, canvas, Focus::Files, area)
        }
        focus if area.height < MIN_HEIGHT_FOR_SEVERAL => pane(app, canvas, focus, area),
        Focus::Agents | Focus::Log => {
            pane(app, canvas, Focus::Log, take_bottom(&mut area, height / 3));
            pane(app, canvas, Focus::Agents, area);
        }
        Focus::Input | Focus::Chat | Focus::Files | Focus::Tasks => {
            let task_rows = app.tasks.height(&mut app.layout_context, width).clamp(1, height / 4);
            pane(app, canvas, Focus::Tasks, take_bottom(&mut area, task_rows + FRAME_ROWS));
            let mut running = running_rows(app, width);
            let has_more = running.len() > height / 4;
            running.truncate(height / 4);
            let place = take_bottom(&mut area, running.len().max(1) + FRAME_ROWS);
            framed(
                app,
                canvas,
                place,
                Contents { title: "Jobs and sub-agents", rows: running, has_more, has_focus: false },
            );
            pane(app, canvas, Focus::Files, area);
        }
    }
}

/// Draws one of the panes that can take the focus.
pub fn pane(app: &mut App, canvas: &mut Canvas, pane: Focus, place: Rect) {
    let inside = place.inner(Margin::new(2, 1));
    let width = usize::from(inside.width);
    let height = usize::from(inside.height);
    let layout_context = &mut app.layout_context;
    let (title, (rows, has_more)) = match pane {
        Focus::Files => {
            ("Changed files", app.session_view.changed_files.pane.view(layout_context, width, height))
        }
        Focus::Log => ("Log", app.session_view.log.view(layout_context, width, height)),
        Focus::Tasks => ("Tasks", app.tasks.view(layout_context, width, height)),
        // The tree also has supervisors and services, such as `root` and `outbox`, which are not agents.
        _ => ("Agents and services", agents::rows(app, width, height)),
    };
    framed(app, canvas, place, Contents { title, rows, has_more, has_focus: app.focus == pane });
    app.pane_areas.push((pane, place));
}

/// What one frame holds.
struct Contents {
    title: &'static str,
    rows: Vec<Row>,
    has_more: bool,
    has_focus: bool,
}

fn framed(
    app: &App,
    canvas: &mut Canvas,
    place: Rect,
    Contents { title, mut rows, has_more, has_focus }: Contents,
) {
    if rows.is_empty() {
        rows.push(Row::of(ColorRole::Muted, "none"));
    }
    let (color, style) = if has_focus {
        (ColorRole::Accent, ColorRole::Accent.bold())
    } else {
        (ColorRole::Rule, ColorRole::Muted.into())
    };
    canvas.frame(
        &app.themes,
        place,
        color,
        Row::of(style, title),
        Row::of(ColorRole::Muted, if has_more { "↓ more" } else { "" }),
    );
    canvas.rows(&app.themes, place.inner(Margin::new(2, 1)), rows);
}

/// Returns a row for each background job, and two for each sub-agent at work.
fn running_rows(app: &App, width: usize) -> Vec<Row> {
    let session_view = &app.session_view;
    let job = |(number, command): (&u32, &String)| {
        Row::of(ColorRole::Good, "● ")
            .and(ColorRole::Muted, &format!("{number} "))
            .and(ColorRole::Plain, command)
            .clipped(width)
    };
    let mut rows: Vec<Row> = session_view.jobs.iter().map(job).collect();
    let sub_agents =
        session_view.agents.iter().skip(1).filter(|agent| agent.end.is_none() && session_view.is_running());
    // No screen has room for more.
    for agent in sub_agents.take(100) {
        rows.push(status::spinner(app).and(ColorRole::Plain, &format!(" {}", agent.goal)).clipped(width));
        let actor = app.agent_tree.actors.iter().find(|actor| actor.id == agent.id.as_str());
        let idle = actor.map(agents::idle_time).unwrap_or_default();
        rows.push(Row::of(ColorRole::Muted, &format!("  {idle}{}", agent.step)).clipped(width));
    }
    rows
}
