//! Lays the screen out, from the bottom up: hints, input, what is asked, and then the panes in what is left.

mod agents;
mod canvas;
mod dialogs;
mod help;
mod status;

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Position, Rect};
use ratatui::style::Modifier;

pub use help::help;

use super::app::{App, Focus};
use super::block::chip;
use super::protocol::UiRequest;
use super::text::{ColorRole, Row};
use canvas::{Canvas, skipped_to_show, take_bottom};

/// In a narrower terminal, a side pane shows only while it has the focus, in the chat's place.
const WIDE: u16 = 100;
/// In a lower one, the input has no box.
const LOW: u16 = 10;

pub fn draw(app: &mut App, screen: Rect) -> (Buffer, Option<Position>) {
    let (mut canvas, mut area) = (Canvas { cells: Buffer::empty(screen), cursor: None }, screen);
    let chosen = app.picker().and_then(|picker| picker.chosen());
    app.themes.preview =
        if let Some(UiRequest::UseTheme(name)) = chosen { app.themes.find(&name) } else { None };
    app.places.clear();

    let hints = take_bottom(&mut area, usize::from(screen.height > 3)).inner(Margin::new(1, 0));
    input(app, &mut canvas, &mut area, screen);
    let chips: Vec<String> = app.composer.draft.names().iter().map(|name| chip(name)).collect();
    if !chips.is_empty() {
        let rows = Row::of(ColorRole::Accent, &chips.join("  ")).wrapped(area.width.saturating_sub(4).into());
        let place = take_bottom(&mut area, rows.len().min(3)).inner(Margin::new(2, 0));
        canvas.rows(&app.themes, place, rows.iter().skip(rows.len().saturating_sub(3)).cloned());
    }
    let mut above_input = area;
    // A pane that has the keys must not be covered.
    if matches!(app.focus, Focus::Input | Focus::Chat) {
        dialogs::ask(app, &mut canvas, &mut area);
    }
    let is_behind = panes(app, &mut canvas, area, screen);
    dialogs::menu(app, &mut canvas, &mut above_input);
    dialogs::overlay(app, &mut canvas, Rect { height: screen.height - hints.height, ..screen });
    let line = status::hints(app, is_behind, hints.width.into());
    canvas.rows(&app.themes, hints, [line]);
    (canvas.cells, canvas.cursor)
}

fn input(app: &mut App, canvas: &mut Canvas, area: &mut Rect, screen: Rect) {
    let has_box = screen.height >= LOW;
    let layout = app.composer.layout(screen.width.saturating_sub(if has_box { 6 } else { 2 }).into());
    let height = layout.rows.len().min(if has_box { (screen.height / 8).max(3).into() } else { 1 });
    let mut place = take_bottom(area, height + 2 * usize::from(has_box));
    app.places.push((Focus::Input, place));
    let (is_focused, skipped) = (app.focus == Focus::Input, skipped_to_show(layout.cursor.0, height));
    if has_box {
        let lines = app.composer.text().lines().count();
        let title = match app.viewed {
            0 if layout.rows.len() > height && lines > 1 => {
                Row::of(ColorRole::Muted, &format!("{lines} lines"))
            }
            0 => Row::default(),
            _ => Row::of(ColorRole::Accent, &format!("to {}", app.agent().id)),
        };
        let foot = status::facts(app, place.width.saturating_sub(6).into());
        place = canvas.frame(
            &app.themes,
            place,
            if is_focused { ColorRole::Muted } else { ColorRole::Rule },
            title,
            foot,
        );
    }
    canvas.rows(
        &app.themes,
        place,
        [Row::of(if is_focused { ColorRole::Accent.bold() } else { ColorRole::Muted.into() }, "›")],
    );
    let text = Rect { x: place.x + 2, width: place.width.saturating_sub(2), ..place };
    if app.composer.text().is_empty() {
        let placeholder = Row::of(ColorRole::Muted, status::placeholder(app));
        canvas.rows(&app.themes, text, [placeholder]);
    } else {
        canvas.rows(&app.themes, text, layout.rows.into_iter().skip(skipped));
    }
    if is_focused {
        canvas.place_cursor(text, layout.cursor.0.saturating_sub(skipped), layout.cursor.1);
    }
}

/// Returns whether the chat is scrolled back.
fn panes(app: &mut App, canvas: &mut Canvas, mut area: Rect, screen: Rect) -> bool {
    if screen.width >= WIDE {
        let width = (screen.width * 3 / 10).clamp(36, 64);
        area.width -= width;
        let mut side = Rect { x: area.right(), width, ..area };
        let tasks =
            app.tasks.height(&mut app.press, (width - 4).into()).clamp(1, (side.height / 4).max(1).into())
                + 2;
        let (tasks, log) = (tasks * usize::from(side.height >= 15), usize::from(side.height / 3).max(3));
        let (tasks, log) = (take_bottom(&mut side, tasks), take_bottom(&mut side, log));
        let places = [(Focus::Agents, side), (Focus::Log, log), (Focus::Tasks, tasks)];
        match places.iter().find(|(pane, place)| *pane == app.focus && place.height < 4) {
            Some(_) if area.height < 15 => {
                side_pane(app, canvas, app.focus, Rect { height: area.height, ..side })
            }
            _ => places.into_iter().for_each(|(pane, place)| side_pane(app, canvas, pane, place)),
        }
    } else if !matches!(app.focus, Focus::Input | Focus::Chat) {
        side_pane(app, canvas, app.focus, area);
        return false;
    }
    chat(app, canvas, area.inner(Margin::new(1, 0)))
}

fn chat(app: &mut App, canvas: &mut Canvas, mut area: Rect) -> bool {
    let width = usize::from(area.width);
    let mut activity = status::activity(app, width);
    activity.truncate(usize::from(area.height / 2));
    let place = take_bottom(&mut area, activity.len());
    canvas.rows(&app.themes, place, activity);
    if app.viewed != 0 && area.height > 2 {
        let heading =
            Row::of(ColorRole::Accent.bold(), &format!(" {} ", app.agent().id)).modified(Modifier::REVERSED);
        canvas.rows(&app.themes, area, [heading.beside(Row::of(ColorRole::Muted, "esc goes back"), width)]);
        area = Rect { y: area.y + 2, height: area.height - 2, ..area };
    }
    app.places.push((Focus::Chat, area));
    if app.is_open && app.viewed == 0 && app.agent().chat.is_empty() {
        canvas.rows(&app.themes, area, status::welcome(app, area));
        return false;
    }
    let (rows, is_behind) =
        app.session_view.agents[app.viewed].chat.view(&mut app.press, width, area.height.into());
    canvas.rows(&app.themes, area, rows);
    is_behind
}

fn side_pane(app: &mut App, canvas: &mut Canvas, pane: Focus, place: Rect) {
    let inside = place.inner(Margin::new(2, 1));
    let (width, height) = (usize::from(inside.width), usize::from(inside.height));
    let (title, (mut rows, has_more)) = match pane {
        Focus::Log => ("Log", app.session_view.log.view(&mut app.press, width, height)),
        Focus::Tasks => ("Tasks", app.tasks.view(&mut app.press, width, height)),
        _ => ("Agents", agents::rows(app, width, height)),
    };
    if rows.is_empty() {
        rows.push(Row::of(ColorRole::Muted, "nothing yet"));
    }
    let (color, look) = if app.focus == pane {
        (ColorRole::Accent, ColorRole::Accent.bold())
    } else {
        (ColorRole::Rule, ColorRole::Muted.into())
    };
    canvas.frame(
        &app.themes,
        place,
        color,
        Row::of(look, title),
        Row::of(ColorRole::Muted, if has_more { "↓ more" } else { "" }),
    );
    canvas.rows(&app.themes, inside, rows);
    app.places.push((pane, place));
}
