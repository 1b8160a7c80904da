//! Lays the screen out from the bottom up: the key hints, the input, any dialog, and then the panes in the
//! space that is left.

mod agents;
mod canvas;
mod dialogs;
mod help;
mod side;
mod status;

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Position, Rect};
use ratatui::style::Modifier;

pub use help::help;

use super::app::{App, Focus};
use super::block::attachment_label;
use super::protocol::UiRequest;
use super::text::{ColorRole, Row};
use canvas::{Canvas, skipped_to_show, take_bottom};

/// In a terminal narrower than this, a side pane is shown only while it has the focus, in the chat's place.
const MIN_WIDTH_FOR_SIDE_PANES: u16 = 100;
/// In a terminal with fewer rows than this, the input has no box.
const MIN_HEIGHT_FOR_INPUT_BOX: u16 = 10;

/// Draws one frame. Returns its cells, and the cursor's position if the cursor is shown.
pub fn draw(app: &mut App, screen: Rect) -> (Buffer, Option<Position>) {
    let mut canvas = Canvas { cells: Buffer::empty(screen), cursor: None };
    let mut area = screen;
    let chosen = app.picker().and_then(|picker| picker.chosen());
    app.themes.preview =
        if let Some(UiRequest::UseTheme(name)) = chosen { app.themes.find(&name) } else { None };
    app.pane_areas.clear();

    let hints = take_bottom(&mut area, usize::from(screen.height > 3)).inner(Margin::new(1, 0));
    input(app, &mut canvas, &mut area, screen);
    let labels: Vec<String> =
        app.composer.draft.attachment_names().iter().map(|name| attachment_label(name)).collect();
    if !labels.is_empty() {
        let rows =
            Row::of(ColorRole::Accent, &labels.join("  ")).wrapped(area.width.saturating_sub(4).into());
        let place = take_bottom(&mut area, rows.len().min(3)).inner(Margin::new(2, 0));
        canvas.rows(&app.themes, place, rows.iter().skip(rows.len().saturating_sub(3)).cloned());
    }
    let mut above_input = area;
    // A dialog must not cover a side pane that has the focus.
    if matches!(app.focus, Focus::Input | Focus::Chat) {
        dialogs::dialog(app, &mut canvas, &mut area);
    }
    let is_scrolled_back = panes(app, &mut canvas, area, screen);
    dialogs::menu(app, &mut canvas, &mut above_input);
    dialogs::overlay(app, &mut canvas, Rect { height: screen.height - hints.height, ..screen });
    let line = status::hints(app, is_scrolled_back, hints.width.into());
    canvas.rows(&app.themes, hints, [line]);
    (canvas.cells, canvas.cursor)
}

/// Draws the input, and cuts its space off the bottom of `area`.
fn input(app: &mut App, canvas: &mut Canvas, area: &mut Rect, screen: Rect) {
    let has_box = screen.height >= MIN_HEIGHT_FOR_INPUT_BOX;
    let layout = app.composer.layout(screen.width.saturating_sub(if has_box { 6 } else { 2 }).into());
    let height = layout.rows.len().min(if has_box { (screen.height / 8).max(3).into() } else { 1 });
    let mut place = take_bottom(area, height + 2 * usize::from(has_box));
    app.pane_areas.push((Focus::Input, place));
    let is_focused = app.focus == Focus::Input;
    let skipped = skipped_to_show(layout.cursor.0, height);
    if has_box {
        let lines = app.composer.text().lines().count();
        let title = match app.viewed {
            0 if layout.rows.len() > height && lines > 1 => {
                Row::of(ColorRole::Muted, &format!("{lines} lines"))
            }
            0 => Row::default(),
            _ => Row::of(ColorRole::Accent, &format!("to {}", app.agent().id)),
        };
        let footer = status::status_line(app, place.width.saturating_sub(6).into());
        place = canvas.frame(
            &app.themes,
            place,
            if is_focused { ColorRole::Muted } else { ColorRole::Rule },
            title,
            footer,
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

/// Draws the chat and the side panes. Returns whether the chat is scrolled back from its end.
fn panes(app: &mut App, canvas: &mut Canvas, mut area: Rect, screen: Rect) -> bool {
    if screen.width >= MIN_WIDTH_FOR_SIDE_PANES {
        let width = (screen.width * 3 / 10).clamp(36, 64);
        area.width -= width;
        side::draw(app, canvas, Rect { x: area.right(), width, ..area });
    } else if !matches!(app.focus, Focus::Input | Focus::Chat) {
        side::pane(app, canvas, app.focus, area);
        return false;
    }
    chat(app, canvas, area.inner(Margin::new(1, 0)))
}

/// Draws the viewed agent's transcript. Returns whether it is scrolled back from its end.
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
    app.pane_areas.push((Focus::Chat, area));
    if app.is_open && app.viewed == 0 && app.agent().chat.is_empty() {
        canvas.rows(&app.themes, area, status::welcome(app, area));
        return false;
    }
    let (rows, is_scrolled_back) =
        app.session_view.agents[app.viewed].chat.view(&mut app.layout_context, width, area.height.into());
    canvas.rows(&app.themes, area, rows);
    is_scrolled_back
}
