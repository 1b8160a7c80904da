//! The `read_file` tool, which shows a part of a text file, of a document or of a folder's listing.

use std::fs;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::read_document::{self, Part};
use super::{explain_not_text, load, missing, named_encoding, numbered};
use crate::documents::{NotText, TextFile};
use crate::extraction;
use crate::images;
use crate::messages::text::{count, head};
use crate::messages::{Digest, FileVersion, ToolResult, Toolset};
use crate::sandbox::Access;
use crate::tools::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};

const MAX_LINES: usize = 2000;
const MAX_FOLDER_ENTRIES: usize = 100_000;

/// Read a text file, with line numbers, a PDF, an office file or a notebook, or list a folder.
#[derive(Deserialize, JsonSchema)]
pub struct ReadFile {
    /// Relative, such as notes.txt.
    path: String,
    /// First line, from 1.
    offset: Option<usize>,
    /// Lines, at most 2000.
    limit: Option<usize>,
    /// First page, slide or sheet.
    page: Option<usize>,
    /// If not UTF-8, such as gbk.
    #[serde(default)]
    encoding: String,
}

impl Tool for ReadFile {
    const NAME: &str = "read_file";
    const CONCURRENCY: Concurrency = Concurrency::Read;
    const TOOLSETS: &[Toolset] = &[Toolset::Files];

    fn summary(&self) -> String {
        match (self.offset, self.page) {
            (Some(line @ 2..), _) => format!("{} from line {line}", self.path),
            (_, Some(page @ 2..)) => format!("{} from page {page}", self.path),
            _ => self.path.clone(),
        }
    }

    fn files(&self) -> Vec<String> {
        vec![self.path.clone()]
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        context.run_with_file_timeout(move |context| self.read(context)).await
    }
}

impl ReadFile {
    fn read(&self, context: &ToolContext) -> Result<ToolResult, ToolError> {
        let path = context.paths().resolve(&self.path, Access::Read)?;
        let name = context.paths().show(&path);
        if path.is_dir() {
            let listing =
                list(context, &path).map_err(|error| format!("{name} cannot be listed: {error}"))?;
            let page =
                self.page(&listing, "name", context.max_output_chars(), |_, entry| format!("{entry}\n"))?;
            return Ok(context
                .attach_rules(&[&path], ToolResult::success(format!("{name} is a folder:\n{}", page.text))));
        }
        // With an encoding, a notebook is shown as the JSON that an edit must match.
        if self.encoding.trim().is_empty() && extraction::is_document_file(&path) {
            let part = Part { section: self.page, offset: self.offset, max_lines: self.max_lines() };
            return Ok(context.attach_rules(&[&path], read_document::read(context, &path, &name, &part)?));
        }
        let bytes = load(&path, &name)?.ok_or_else(|| missing(context, &path, &name))?;
        let page = match TextFile::decode_as(&bytes, named_encoding(&self.encoding)?) {
            // Secrets are redacted before the text is cut, because the cut could fall inside a key.
            Ok(file) => self.page(
                &context.services.secrets.hide(file.text()),
                "line",
                context.max_output_chars(),
                numbered,
            )?,
            Err(_) if images::is_image(&bytes) => Page::whole(format!(
                "{name} is a binary file of {}: an image, which the vision tool shows.",
                count(bytes.len(), "byte")
            )),
            Err(problem @ NotText::Nul { .. }) => Page::whole(format!(
                "{name} is taken for a binary file of {}. {}",
                count(bytes.len(), "byte"),
                explain_not_text("It", &bytes, problem)
            )),
            Err(problem) => return Err(explain_not_text(&name, &bytes, problem).into()),
        };
        // The file counts as read, and so may be overwritten, only once the agent has seen its end.
        let saw = page.is_last.then(|| FileVersion { path: path.clone(), digest: Digest::of(&bytes) });
        Ok(context.attach_rules(&[&path], ToolResult { saw, ..ToolResult::success(page.text) }))
    }

    fn max_lines(&self) -> usize {
        self.limit.filter(|&limit| limit > 0).unwrap_or(MAX_LINES).min(MAX_LINES)
    }

    /// Returns the requested lines that fit in `max_chars` characters, with a note on how many are left. `noun` is
    /// what the note calls a line, and `show` formats one.
    fn page(
        &self,
        text: &str,
        noun: &str,
        max_chars: usize,
        show: fn(usize, &str) -> String,
    ) -> Result<Page, ToolError> {
        let total = text.lines().count();
        let first = self.offset.unwrap_or(1).max(1);
        if total == 0 {
            return Ok(Page::whole("(empty)".to_owned()));
        }
        if first > total {
            return Err(format!("offset {first} is past the end: there are {}.", count(total, noun)).into());
        }
        let mut page = String::new();
        let mut used = 0;
        let mut last = first;
        for (line, number) in text.lines().zip(1..).skip(first - 1).take(self.max_lines()) {
            let part = head(line, max_chars);
            let shown = show(number, part);
            used += shown.chars().count();
            if used > max_chars && number > first {
                break;
            }
            page += &shown;
            last = number;
            if part.len() < line.len() {
                let rest = count(line.len() - part.len(), "more byte");
                page += &format!("[line {number} is cut here and has {rest}; a command can show them]\n");
            }
        }
        if last < total {
            let left = count(total - last, &format!("more {noun}"));
            page += &format!("[{left} of {total} in all; go on with offset={}]", last + 1);
        }
        Ok(Page { text: page, is_last: last == total })
    }
}

struct Page {
    text: String,
    /// Whether the page reaches the end of the text.
    is_last: bool,
}

impl Page {
    fn whole(text: String) -> Self {
        Self { text, is_last: true }
    }
}

/// Returns the sorted names in a folder, one on each line, without those that the sandbox hides.
fn list(context: &ToolContext, folder: &Path) -> std::io::Result<String> {
    let mut entries =
        fs::read_dir(folder)?.flatten().filter(|entry| !context.paths().is_closed(&entry.path()));
    let name = |entry: fs::DirEntry| {
        let mark = if entry.file_type().is_ok_and(|kind| kind.is_dir()) { "/" } else { "" };
        format!("{}{mark}", entry.file_name().to_string_lossy().replace('\n', "\\n"))
    };
    let mut names: Vec<String> = entries.by_ref().take(MAX_FOLDER_ENTRIES).map(name).collect();
    names.sort();
    if entries.next().is_some() {
        names.insert(0, format!("[only {MAX_FOLDER_ENTRIES} of its entries are listed]"));
    }
    Ok(names.join("\n"))
}
