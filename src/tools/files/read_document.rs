//! Shows a part of a document's text for the `read_file` tool.

use std::path::Path;

use crate::extraction::DocumentText;
use crate::journal;
use crate::messages::text::{clip, count, head};
use crate::messages::{FileVersion, ToolResult};
use crate::tools::{ToolContext, ToolError};

const MAX_OUTLINE_CHARS: usize = 1_500;
/// A part that begins within a sheet repeats this many of the sheet's first lines, which name its columns.
const HEADER_LINES: usize = 3;
const HEADER_LINE_CHARS: usize = 400;

/// The part of a document that a call asks for.
pub struct Part {
    /// The number of a page, slide, sheet or cell.
    pub section: Option<usize>,
    /// The number of the first line in the whole text. It takes precedence over `section`.
    pub offset: Option<usize>,
    pub max_lines: usize,
}

pub fn read(context: &ToolContext, path: &Path, name: &str, part: &Part) -> Result<ToolResult, ToolError> {
    let document =
        context.services.extractor.read_file(path).map_err(|problem| format!("{name} {problem}."))?;
    let first = match (part.offset, part.section) {
        (Some(line @ 2..), _) => line,
        (_, Some(number @ 1..)) => {
            document.section(number).map_err(|problem| format!("{name} {problem}."))?.first_line
        }
        _ => 1,
    };
    if first > document.line_count.max(1) {
        return Err(format!(
            "offset {first} is past the end: there are {}.",
            count(document.line_count, "line")
        )
        .into());
    }
    let mut text = format!("{name} has {}.\n", count(document.sections.len(), document.section_noun()));
    text += &reminder_of_place(&document, first);
    let outline = if first == 1 { outline(&document) } else { String::new() };
    let mut room = context.max_output_chars().saturating_sub(text.chars().count() + outline.chars().count());
    let mut last = first - 1;
    for line in document.lines_from(first).take(part.max_lines) {
        let length = line.chars().count() + 1;
        if length > room && last >= first {
            break;
        }
        let shown = head(&line, room);
        text.extend([shown, "\n"]);
        if shown.len() < line.len() {
            text += "[that line is cut here; Python can show the rest]\n";
        }
        room = room.saturating_sub(length);
        last += 1;
    }
    if name.to_lowercase().ends_with(".ipynb") && first == 1 {
        text += "[to patch it, read its JSON with encoding \"utf-8\"]\n";
    }
    if last < document.line_count {
        let left = count(document.line_count - last, "more line");
        text +=
            &format!("[{left}; go on with offset={} or with page, or use search_files]{outline}", last + 1);
        return Ok(ToolResult::success(text));
    }
    let saw = journal::hash_file(path).ok().map(|digest| FileVersion { path: path.to_owned(), digest });
    Ok(ToolResult { saw, ..ToolResult::success(text) })
}

/// Says in which section a part begins, unless it begins with a section's title.
fn reminder_of_place(document: &DocumentText, first: usize) -> String {
    let Some(section) = document.section_at(first).filter(|section| section.first_line < first) else {
        return String::new();
    };
    let mut text = format!("[{}, continued]\n", section.title);
    if document.section_noun() == "sheet" {
        let earlier = document.lines_from(section.first_line + 1).take(first - section.first_line - 1);
        text.extend(earlier.take(HEADER_LINES).map(|line| format!("{}\n", clip(&line, HEADER_LINE_CHARS))));
        text += "…\n";
    }
    text
}

/// Lists the sheets of a workbook, since the first may be too long for the others to be seen.
fn outline(document: &DocumentText) -> String {
    if document.section_noun() != "sheet" {
        return String::new();
    }
    let sheets = document
        .sections
        .iter()
        .map(|sheet| format!("{} ({})", sheet.title, count(sheet.filled_lines, "line")));
    format!("\n[{}]", clip(&sheets.collect::<Vec<_>>().join("; "), MAX_OUTLINE_CHARS))
}
