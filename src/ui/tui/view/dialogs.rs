//! Draws the boxes that come and go: a dialog, the menu, a picker and the help.

use std::ops::Range;

use ratatui::layout::Rect;

use super::canvas::{Canvas, skipped_to_show, take_bottom};
use crate::messages::text::tail;
use crate::ui::tui::app::{App, Focus, Overlay};
use crate::ui::tui::dialog::{Dialog, Subject};
use crate::ui::tui::menu::Entries;
use crate::ui::tui::picker::Picker;
use crate::ui::tui::text::{ColorRole, Row, paragraphs};
use crate::ui::tui::theme::Themes;

const MENU_ROWS: usize = 8;
const MAX_OVERLAY_WIDTH: u16 = 100;
const MAX_PICKER_ROWS: u16 = 20;

/// Draws the open dialog, if there is one, and cuts its space off the bottom of `area`.
pub fn dialog(app: &mut App, canvas: &mut Canvas, area: &mut Rect) {
    let waiting = if app.session_view.is_running() { app.session_view.dialogs.len() } else { 0 };
    let is_blank = app.composer.text().is_empty();
    let Some(dialog) = app.session_view.active_dialog(app.viewed).or(app.confirmation.as_mut()) else {
        return;
    };
    dialog.is_seen |= is_blank && app.overlay.is_none();
    let width = usize::from(area.width.saturating_sub(4));
    let (mut choices, picked) = choices(dialog, is_blank, width);
    let body_height = dialog.body.height(&mut app.layout_context, width);
    let room = usize::from(area.height);
    let box_area =
        take_bottom(area, (body_height + choices.len() + 2).min(if room > 20 { room * 3 / 4 } else { room }));

    // Long choices scroll, and leave the question a third of the box.
    let rows = usize::from(box_area.height).saturating_sub(2);
    let height = rows.saturating_sub(choices.len()).max(body_height.min(rows / 3)).max(1);
    choices.drain(
        ..skipped_to_show(picked.end.saturating_sub(1), rows.saturating_sub(height)).min(picked.start),
    );
    let (body, has_more) = dialog.body.view(&mut app.layout_context, width, height);
    let color =
        if matches!(dialog.subject, Subject::Approval(..)) { ColorRole::Warning } else { ColorRole::Accent };
    let title = Row::of(color.bold(), &dialog.title)
        .and(ColorRole::Muted, &if waiting > 1 { format!(" 1 of {waiting}") } else { String::new() });
    let footer =
        Row::of(ColorRole::Warning.bold(), if has_more { "↓ there is more: pgdn shows it" } else { "" });
    let inside = canvas.frame(&app.themes, box_area, color, title, footer);
    canvas.rows(&app.themes, inside, body.into_iter().chain(choices));
}

/// Returns the rows of a dialog's choices, and the range of those that show the picked choice.
fn choices(dialog: &Dialog, is_blank: bool, width: usize) -> (Vec<Row>, Range<usize>) {
    let mut rows = if dialog.choices.is_empty() { Vec::new() } else { vec![Row::default()] };
    let mut picked = 0..0;
    for (at, choice) in dialog.choices.iter().enumerate() {
        let is_picked = is_blank && dialog.picked == Some(at);
        let start = rows.len();
        let tick = dialog.ticks.as_ref().map_or("", |ticks| if ticks[at] { "[x] " } else { "[ ] " });
        let lead = pointer(is_picked).and(ColorRole::Muted, &format!("{}. {tick}", at + 1));
        rows.extend(paragraphs(
            lead,
            if is_picked { ColorRole::Accent.bold() } else { ColorRole::Plain.into() },
            choice,
            width,
        ));
        if is_picked {
            picked = start..rows.len();
        }
    }
    (rows, picked)
}

/// Draws the open menu over the bottom of the chat rather than under it, so that the chat does not jump.
pub fn menu(app: &mut App, canvas: &mut Canvas, area: &mut Rect) {
    let Some(entries) = app.menu.entries(&app.composer).filter(|_| app.focus == Focus::Input) else { return };
    let width = usize::from(area.width.saturating_sub(4));
    let picked = app.menu.picked;
    let entry = |at: usize, text: &str| {
        pointer(at == picked)
            .and(if at == picked { ColorRole::Accent.bold() } else { ColorRole::Plain.into() }, text)
    };
    let (title, rows): (_, Vec<Row>) = match entries {
        Entries::Commands(commands) => {
            let widest = commands.iter().map(|command| command.name.len()).max().unwrap_or(0).clamp(8, 24);
            let rows = commands.iter().enumerate().map(|(at, command)| {
                let about = format!("{:9} {}", command.arguments, command.about);
                entry(at, &format!("/{:widest$} ", command.name)).and(ColorRole::Muted, &about)
            });
            ("Commands", rows.collect())
        }
        Entries::Files(None) => ("Files", vec![Row::of(ColorRole::Muted, "Reading the workspace…")]),
        Entries::Files(Some(files)) if files.is_empty() => {
            ("Files", vec![Row::of(ColorRole::Muted, "No file in the workspace matches.")])
        }
        Entries::Files(Some(files)) => {
            // The end of a path says the most.
            let shortened = |path: &String| {
                let end = tail(path, width.saturating_sub(3));
                if end.len() < path.len() { format!("…{end}") } else { path.clone() }
            };
            ("Files", files.iter().enumerate().map(|(at, path)| entry(at, &shortened(path))).collect())
        }
    };
    let box_area = take_bottom(area, rows.len().min(MENU_ROWS) + 2);
    let skipped = skipped_to_show(picked, box_area.height.saturating_sub(2).into());
    let footer = Row::of(ColorRole::Muted, if rows.len() > skipped + MENU_ROWS { "↓ more" } else { "" });
    let inside =
        canvas.frame(&app.themes, box_area, ColorRole::Rule, Row::of(ColorRole::Muted, title), footer);
    canvas.rows(&app.themes, inside, rows.into_iter().skip(skipped).map(|row| row.clipped(width)));
}

/// Draws the help or the picker, if one is open.
pub fn overlay(app: &mut App, canvas: &mut Canvas, area: Rect) {
    let centred = |height: usize| {
        let width = if area.width > MAX_OVERLAY_WIDTH + 4 { MAX_OVERLAY_WIDTH } else { area.width };
        let height = height.min(area.height.into()) as u16;
        Rect::new((area.width - width) / 2, (area.height - height) / 3, width, height)
    };
    match &mut app.overlay {
        None => {}
        Some(Overlay::Help(help)) => {
            let width = usize::from(centred(0).width.saturating_sub(4));
            let box_area = centred(help.height(&mut app.layout_context, width) + 2);
            let (rows, has_more) =
                help.view(&mut app.layout_context, width, box_area.height.saturating_sub(2).into());
            let footer = Row::of(ColorRole::Muted, if has_more { "↓ more" } else { "" });
            let inside = canvas.frame(
                &app.themes,
                box_area,
                ColorRole::Accent,
                Row::of(ColorRole::Accent.bold(), "Help"),
                footer,
            );
            canvas.rows(&app.themes, inside, rows);
            canvas.cursor = None;
        }
        Some(Overlay::Picker(list)) => {
            let rows = list.capacity().clamp(1, MAX_PICKER_ROWS.into());
            picker(list, &app.themes, canvas, centred(rows + 4));
        }
    }
}

fn picker(picker: &Picker, themes: &Themes, canvas: &mut Canvas, box_area: Rect) {
    let listed = picker.listed();
    let height = usize::from(box_area.height.saturating_sub(4));
    let footer = if listed.len() > height {
        format!("{} of {}", picker.picked + 1, listed.len())
    } else {
        String::new()
    };
    let inside = canvas.frame(
        themes,
        box_area,
        ColorRole::Accent,
        Row::of(ColorRole::Accent.bold(), picker.title()),
        Row::of(ColorRole::Muted, &footer),
    );
    let width = usize::from(inside.width);
    let query = Row::of(ColorRole::Accent, "› ").and(ColorRole::Plain, &picker.query);
    canvas.place_cursor(inside, 0, query.width());
    let query = query.and(ColorRole::Muted, if picker.query.is_empty() { "Type to search" } else { "" });
    let shown = listed.iter().enumerate().skip(skipped_to_show(picker.picked, height)).take(height);
    let rows = shown.map(|(at, choice)| {
        let style = if at == picker.picked { ColorRole::Accent.bold() } else { ColorRole::Plain.into() };
        let label = pointer(at == picker.picked)
            .and(style, &choice.label)
            .and(ColorRole::Good, if choice.is_current { " ✓" } else { "" });
        label.beside(Row::of(ColorRole::Muted, &choice.detail).clipped(width * 3 / 5), width)
    });
    let empty_message = listed.is_empty().then(|| Row::of(ColorRole::Muted, picker.empty_message()));
    canvas.rows(themes, inside, [query, Row::default()].into_iter().chain(rows).chain(empty_message));
}

fn pointer(is_picked: bool) -> Row {
    Row::of(ColorRole::Accent.bold(), if is_picked { "❯ " } else { "  " })
}
