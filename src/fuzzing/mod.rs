//! Feeds arbitrary bytes to the parsers that are our own. `fuzz/run` drives these functions, and a test replays the
//! inputs in `fuzz/inputs/`.
//!
//! No input may make a parser panic or hang. Where a parser has a rule that holds for all inputs, that is asserted too.

mod files;

use crate::agent::review::spelled_call;
use crate::citations::Claims;
use crate::citations::quote_match::QuoteMatcher;
use crate::config::{OtherAgent, parse_age, parse_count, parse_dollars, parse_duration};
use crate::documents::front_matter::FrontMatter;
use crate::documents::{self, BadBytes, Outline, Screen, StreamDecoder, TextFile};
use crate::extraction::sheets::xls;
use crate::extraction::sheets::xls_superscripts::{Superscripts, with_marks};
use crate::knowledge::{links, tokenize};
use crate::messages::{ChannelKind, MemoryScope, Timestamp, ToolSpec};
use crate::providers::sse::SseDecoder;
use crate::providers::{repair, think};
use crate::sandbox::{secret_files, shell};
use crate::schedule::{self, Zone};
use crate::skills::allowed;
use crate::skills::template::Variables;
use crate::tools::files::apply_patch::format as patch;
use crate::ui::tui::terminal::decoder::Decoder;
use crate::web::extract::{Extraction, feed, reader};
use crate::{chat, lsp, memory, rules};

/// Gives one input to each parser of a group.
pub type Group = fn(&[u8]);

/// The groups of parsers, by their names. The parsers of one group read similar input.
pub const GROUPS: &[(&str, Group)] = &[
    ("shell", shell_lines_and_secrets),
    ("front_matter", front_matter_and_templates),
    ("replies", replies_and_patches),
    ("terminal", terminal_and_binary),
    ("schedules", schedules_and_amounts),
    ("markdown", markdown_and_chat),
    ("office", office_files_and_notebooks),
    ("pdf", pdf_layout),
    ("pages", pages_and_feeds),
];

fn shell_lines_and_secrets(bytes: &[u8]) {
    let line = String::from_utf8_lossy(bytes);
    let pattern = line.lines().next().unwrap_or_default();
    for command in shell::commands(&line) {
        allowed::is_harmless(&command);
        allowed::matches_words(pattern, &command);
    }
    shell::changes_work_tree(&line);
    allowed::split_entry(pattern);

    let quoted = shell::commands(&format!("echo {}", shell::quote(&line)));
    assert!(matches!(&quoted[..], [echo] if echo.arguments() == [line.as_ref()]), "{quoted:?}");

    for kind in [secret_files::Kind::Environment, secret_files::Kind::Settings] {
        secret_files::redact_encoded(bytes, kind);
    }
}

fn front_matter_and_templates(bytes: &[u8]) {
    let Ok(text) = documents::decode(bytes) else { return };
    let front = FrontMatter::of(&text);
    for key in ["title", "tags"] {
        front.get(key).phrases();
        front.get_nested(key).to_json();
    }
    front.values(&["title"]);
    front.without(&["title"]);
    let added = front.get("title").items();
    documents::apply(
        &text,
        &front.finish_edits(front.edit_list("tags", |value| value.items(), &added, |_| true)),
    );

    let title = "A \"new\": title";
    let edited = documents::apply(&text, &front.finish_edits(vec![front.set("title", title)]));
    assert_eq!(FrontMatter::of(&edited).text("title"), title, "{edited:?}");

    let arguments = text.lines().last().unwrap_or_default();
    for command_of in [None, Some(OtherAgent::Codex)] {
        Variables { arguments, command_of, ..Variables::default() }.fill(&text);
    }
}

fn replies_and_patches(bytes: &[u8]) {
    let frames_in_pieces_of = |size: usize| {
        let mut decoder = SseDecoder::default();
        let mut frames: Vec<_> = bytes.chunks(size).flat_map(|piece| decoder.push(piece)).collect();
        frames.extend(decoder.finish());
        frames
    };
    assert_eq!(frames_in_pieces_of(1), frames_in_pieces_of(usize::MAX));

    let text = String::from_utf8_lossy(bytes);
    let mut splitter = think::Splitter::default();
    for piece in text.split_inclusive(['t', '<']) {
        splitter.push_content(piece, &|_| {});
    }
    splitter.finish();

    if let Ok(arguments) = repair::arguments("read_file", &text) {
        assert!(serde_json::from_str::<serde_json::Map<_, _>>(&arguments).is_ok(), "{arguments}");
    }
    let tool = ToolSpec { name: "read_file".into(), description: String::new(), parameters: "{}".into() };
    spelled_call::is_tool_call(&text, &[tool]);

    let mut unread = bytes.to_vec();
    while let Ok(Some(_)) = lsp::connection::take_message(&mut unread) {}

    // The file that is patched is what comes before the patch.
    let file = text.split("*** ").next().unwrap_or_default();
    for operation in patch::parse(&text).unwrap_or_default() {
        if let patch::Operation::Update { hunks, .. } = operation {
            let _ = patch::apply(file, &hunks);
        }
    }
}

fn terminal_and_binary(bytes: &[u8]) {
    let piece_size = usize::from(bytes.last().copied().unwrap_or_default()) + 1;
    let mut keys = Decoder::default();
    let mut decoder = StreamDecoder::new(BadBytes::Escaped);
    let mut screen = Screen::default();
    for piece in bytes.chunks(piece_size) {
        keys.push(piece);
        if keys.patience(false).is_none() {
            keys.take();
        }
        screen.print(&decoder.push(piece), |text| text.into());
    }
    keys.take();
    let shown = Screen::render(&String::from_utf8_lossy(bytes));
    assert!(!shown.contains('\x1b'), "{shown:?}");

    if let Ok(file) = TextFile::decode(bytes) {
        assert_eq!(file.splice(&[], "").ok().as_deref(), Some(bytes));
    }
    xls::number_formats(bytes, false);
    xls::styles_of_numbers(bytes);
    for runs in Superscripts::of(bytes).in_sheet(bytes).values() {
        with_marks("106 𝑥2", runs);
    }
}

fn schedules_and_amounts(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    // This is an hour before the clocks go forward in Berlin.
    let now = Timestamp(1_806_192_000_000);
    for zone in [Zone::UTC, Zone::stored("Europe/Berlin")] {
        let _ = schedule::parse(&text, zone, now);
        schedule::instant(&text, zone, now);
    }
    let _ = schedule::interval(&text);
    let _ = schedule::items::parse(&text);
    let _ = (parse_count(&text), parse_duration(&text), parse_age(&text));
    assert!(parse_dollars(&text).ok().is_none_or(|dollars| dollars.is_finite() && dollars >= 0.0));
}

fn markdown_and_chat(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    Outline::of(&text);
    documents::list_items(&text);
    links::wikilinks(&text);
    links::hashtags(&text);
    links::local_note(&text);
    let _ = tokenize::queries(&text);
    tokenize::readable(&tokenize::searchable(&text));
    rules::mentions(&text);
    rules::scan::find_injections(&text);
    memory::items::parse(MemoryScope::User, &text);
    Claims::of(&text);
    QuoteMatcher::of(&text).contains(text.lines().last().unwrap_or_default());
    for kind in [ChannelKind::Telegram, ChannelKind::Slack, ChannelKind::Matrix] {
        chat::split(kind, &text);
    }
}

fn office_files_and_notebooks(bytes: &[u8]) {
    let is_notebook = bytes.starts_with(b"{");
    let text =
        if is_notebook { files::text_of(bytes) } else { files::office_file(&String::from_utf8_lossy(bytes)) };
    assert_has_no_controls(&text.unwrap_or_default());
}

fn pdf_layout(bytes: &[u8]) {
    assert_has_no_controls(&files::pdf_file(bytes).unwrap_or_default());
}

/// A form feed begins the line that opens a section. A document's text has no other control character but the tab.
fn assert_has_no_controls(text: &str) {
    for line in text.lines() {
        let line = line.strip_prefix('\u{c}').unwrap_or(line);
        assert!(!line.contains(|c: char| c.is_control() && c != '\t'), "{line:?}");
    }
}

fn pages_and_feeds(bytes: &[u8]) {
    let Ok(url) = "https://example.com/news/#part".parse() else { return };
    if let Extraction::Text(text) = reader::read(&url, "text/html", bytes)
        && let Some(listing) = feed::Listing::of(&text)
    {
        assert_eq!(listing.news_since(&listing), None);
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn every_kept_input_is_parsed() {
        for (name, group) in GROUPS {
            let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/inputs").join(name);
            for input in folder.read_dir().unwrap().flatten() {
                println!("{}", input.path().display());
                group(&std::fs::read(input.path()).unwrap());
            }
        }
    }
}
