//! The boxes that come and go: what is asked, the menu, a chooser and the help.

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
const MAX_CHOOSER_ROWS: u16 = 20;

/// Takes its room from the bottom of the area.
pub fn ask(app: &mut App, canvas: &mut Canvas, area: &mut Rect) {
    let (waiting, is_blank) = (
        app.session_view.asks.len() * usize::from(app.session_view.is_running()),
        app.composer.text().is_empty(),
    );
    let Some(ask) = app.session_view.ask(app.viewed).or(app.offer.as_mut()) else { return };
    ask.is_seen |= is_blank && app.overlay.is_none();
    let width = usize::from(area.width.saturating_sub(4));
    let (mut choices, picked) = choices(ask, is_blank, width);
    let (asked, room) = (ask.body.height(&mut app.press, width), usize::from(area.height));
    let place =
        take_bottom(area, (asked + choices.len() + 2).min(if room > 20 { room * 3 / 4 } else { room }));

    // Long choices scroll, and leave the question a third of the box.
    let rows = usize::from(place.height).saturating_sub(2);
    let height = rows.saturating_sub(choices.len()).max(asked.min(rows / 3)).max(1);
    choices.drain(
        ..skipped_to_show(picked.end.saturating_sub(1), rows.saturating_sub(height)).min(picked.start),
    );
    let (body, has_more) = ask.body.view(&mut app.press, width, height);
    let color =
        if matches!(ask.subject, Subject::Approval(..)) { ColorRole::Warning } else { ColorRole::Accent };
    let title = Row::of(color.bold(), &ask.title)
        .and(ColorRole::Muted, &if waiting > 1 { format!(" 1 of {waiting}") } else { String::new() });
    let foot =
        Row::of(ColorRole::Warning.bold(), if has_more { "↓ there is more: pgdn shows it" } else { "" });
    let inside = canvas.frame(&app.themes, place, color, title, foot);
    canvas.rows(&app.themes, inside, body.into_iter().chain(choices));
}

/// Also says which rows are those of the picked one.
fn choices(ask: &Dialog, is_blank: bool, width: usize) -> (Vec<Row>, Range<usize>) {
    let (mut rows, mut picked) = (Vec::from_iter(ask.choices.first().map(|_| Row::default())), 0..0);
    for (at, choice) in ask.choices.iter().enumerate() {
        let (is_picked, start) = (is_blank && ask.picked == Some(at), rows.len());
        let tick = ask.ticks.as_ref().map_or("", |ticks| if ticks[at] { "[x] " } else { "[ ] " });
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

/// Lies over the bottom of the area, so that the chat does not jump.
pub fn menu(app: &mut App, canvas: &mut Canvas, area: &mut Rect) {
    let Some(entries) = app.menu.entries(&app.composer).filter(|_| app.focus == Focus::Input) else { return };
    let (width, picked) = (usize::from(area.width.saturating_sub(4)), app.menu.picked);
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
    let place = take_bottom(area, rows.len().min(MENU_ROWS) + 2);
    let skipped = skipped_to_show(picked, place.height.saturating_sub(2).into());
    let foot = Row::of(ColorRole::Muted, if rows.len() > skipped + MENU_ROWS { "↓ more" } else { "" });
    let inside = canvas.frame(&app.themes, place, ColorRole::Rule, Row::of(ColorRole::Muted, title), foot);
    canvas.rows(&app.themes, inside, rows.into_iter().skip(skipped).map(|row| row.clipped(width)));
}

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
            let place = centred(help.height(&mut app.press, width) + 2);
            let (rows, has_more) = help.view(&mut app.press, width, place.height.saturating_sub(2).into());
            let foot = Row::of(ColorRole::Muted, if has_more { "↓ more" } else { "" });
            let inside = canvas.frame(
                &app.themes,
                place,
                ColorRole::Accent,
                Row::of(ColorRole::Accent.bold(), "Help"),
                foot,
            );
            canvas.rows(&app.themes, inside, rows);
            canvas.cursor = None;
        }
        Some(Overlay::Chooser(list)) => {
            let rows = list.capacity().clamp(1, MAX_CHOOSER_ROWS.into());
            picker(list, &app.themes, canvas, centred(rows + 4));
        }
    }
}

fn picker(picker: &Picker, themes: &Themes, canvas: &mut Canvas, place: Rect) {
    let (listed, height) = (picker.listed(), usize::from(place.height.saturating_sub(4)));
    let foot = if listed.len() > height {
        format!("{} of {}", picker.picked + 1, listed.len())
    } else {
        String::new()
    };
    let inside = canvas.frame(
        themes,
        place,
        ColorRole::Accent,
        Row::of(ColorRole::Accent.bold(), picker.title()),
        Row::of(ColorRole::Muted, &foot),
    );
    let (width, query) =
        (usize::from(inside.width), Row::of(ColorRole::Accent, "› ").and(ColorRole::Plain, &picker.query));
    canvas.place_cursor(inside, 0, query.width());
    let query = query.and(ColorRole::Muted, if picker.query.is_empty() { "Type to search" } else { "" });
    let shown = listed.iter().enumerate().skip(skipped_to_show(picker.picked, height)).take(height);
    let rows = shown.map(|(at, choice)| {
        let look = if at == picker.picked { ColorRole::Accent.bold() } else { ColorRole::Plain.into() };
        let label = pointer(at == picker.picked)
            .and(look, &choice.label)
            .and(ColorRole::Good, if choice.is_current { " ✓" } else { "" });
        label.beside(Row::of(ColorRole::Muted, &choice.detail).clipped(width * 3 / 5), width)
    });
    let apology = listed.is_empty().then(|| Row::of(ColorRole::Muted, picker.apology()));
    canvas.rows(themes, inside, [query, Row::default()].into_iter().chain(rows).chain(apology));
}

fn pointer(is_picked: bool) -> Row {
    Row::of(ColorRole::Accent.bold(), if is_picked { "❯ " } else { "  " })
}
