//! The `save_report` tool, which turns a Markdown report into one HTML file that can be handed on.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::files::edit::{Change, edit_at};
use super::files::{load, missing};
use super::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};
use crate::documents;
use crate::messages::text::{count, size};
use crate::messages::{ToolResult, Toolset};
use crate::report::{self, GENERATOR, Page, Part};
use crate::sandbox::Access;

/// Turn a .md report into one HTML file, with its charts and checked sources.
#[derive(Deserialize, JsonSchema)]
pub struct SaveReport {
    path: String,
}

impl Tool for SaveReport {
    const NAME: &str = "save_report";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Reports];

    fn summary(&self) -> String {
        self.path.clone()
    }

    fn files(&self) -> Vec<String> {
        vec![self.path.clone(), self.page_name()]
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        context.run_with_file_timeout(move |context| self.save(context)).await
    }
}

impl SaveReport {
    fn page_name(&self) -> String {
        Path::new(&self.path).with_extension("html").display().to_string()
    }

    fn save(&self, context: &ToolContext) -> Result<ToolResult, ToolError> {
        if !documents::is_markdown(&self.path) {
            return Err("Give the path of the report in Markdown, such as outputs/report.md.".into());
        }
        let secrets = &context.services.secrets;
        let path = context.paths().resolve(&self.path, Access::Read)?;
        let file = context.paths().show(&path);
        let bytes = load(&path, &file)?.ok_or_else(|| missing(context, &path, &file))?;
        let markdown =
            documents::decode(&bytes).map_err(|problem| format!("{file} cannot be read: {problem}"))?;
        let part = Part { file, markdown: secrets.hide(&markdown).into_owned(), ..Part::default() };
        let Page { html: page, audit, missing_pictures } =
            report::render(&[part], context.services.document_finder(), secrets)?;
        let mut result =
            edit_at(context, context.paths().resolve(&self.page_name(), Access::Write)?, |target| {
                let is_ours = |bytes: &[u8]| memchr::memmem::find(bytes, GENERATOR.as_bytes()).is_some();
                if target.bytes.is_some_and(|bytes| !is_ours(bytes)) && (target.is_unread || target.is_stale)
                {
                    return Err(format!(
                        "{} exists, and is no report of yours. Give the Markdown file another name.",
                        target.name
                    )
                    .into());
                }
                let charts = count(page.matches("<img ").count(), "chart");
                let sources = count(audit.citations.len(), "source");
                let mut message = format!(
                    "Wrote {} ({}), with {charts} and {sources}.",
                    target.name,
                    size(page.len() as u64)
                );
                let marks =
                    audit.warnings().into_iter().map(|warning| format!("\n[It is marked: {warning}]"));
                let gaps =
                    missing_pictures.iter().map(|problem| format!("\n[A picture is missing: {problem}]"));
                let faults: String = marks.chain(gaps).collect();
                if !faults.is_empty() {
                    message += &format!(
                        "{faults}\nIf you change the Markdown, call save_report again in the same reply."
                    );
                }
                Ok(Change { bytes: page.into_bytes(), message, is_whole: true, encoding: None })
            })?;
        // The page is made from a file whose diff the user has seen, and is mostly base64.
        result.changes.iter_mut().for_each(|change| change.diff = None);
        Ok(result)
    }
}
