//! The `download_file` tool. It writes the bytes to the call's spool file first, so that only a complete file ever
//! appears in the workspace.

use std::io::Write;
use std::path::PathBuf;

use std::time::{Duration, Instant};

use percent_encoding::percent_decode_str;
use reqwest::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use schemars::JsonSchema;
use serde::Deserialize;

use super::address;
use crate::journal::{Selection, hash_file};
use crate::messages::text::{ends, one_line, size};
use crate::messages::{Effect, Entry, ToolResult, Toolset, VisitResult};
use crate::sandbox::{Access, discard_draft, place_new};
use crate::tools::call::run_blocking;
use crate::tools::{Concurrency, Tool, ToolContext, ToolError, ToolOutput};
use crate::web::{FetchError, PendingResponse};

const FOLDER: &str = "downloads";
const MAX_STEM_BYTES: usize = 150;
const PROGRESS_EVERY: Duration = Duration::from_millis(250);
const EXTENSIONS: &str = "pdf csv json xml html zip png jpeg gif webp";

/// Save a file from the web in downloads/. An existing file is never replaced.
#[derive(Deserialize, JsonSchema)]
pub struct DownloadFile {
    url: String,
    #[serde(default)]
    filename: String,
}

impl Tool for DownloadFile {
    const NAME: &str = "download_file";
    const CONCURRENCY: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Web];

    fn summary(&self) -> String {
        self.url.clone()
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let url = address(&self.url)?;
        if let Some(result) = recover_result(&context).await? {
            return Ok(ToolOutput::Done(result));
        }
        context.paths().resolve(FOLDER, Access::Write)?;
        let failed = |reason: String| context.failed_visit(&url, "download", reason + "; nothing was saved");
        let mut response =
            context.services.web.open_file(url.clone()).await.map_err(|error| failed(error.to_string()))?;
        let name = self.name(&response);
        let content_type = one_line(&response.header(CONTENT_TYPE), 80);
        let spool = context.services.log.create_spool_file(&context.id)?;
        let bytes = receive(&context, &mut response, &name, spool).await.map_err(failed)?;
        context.record_visit(url.as_str(), response.url().as_str(), VisitResult::File)?;
        let details =
            format!("{bytes} bytes{}{content_type}", if content_type.is_empty() { "" } else { ", " });
        run_blocking(move || save(&context, &name, &details)).await?.map(ToolOutput::Done)
    }
}

impl DownloadFile {
    /// Chooses the file's name from the `filename` argument, the `Content-Disposition` header or the URL, in that
    /// order.
    fn name(&self, response: &PendingResponse) -> String {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let disposition = response.header(CONTENT_DISPOSITION);
        let parameter = |key: &str| {
            let (_, value) = disposition
                .split(';')
                .filter_map(|part| part.split_once('='))
                .find(|(name, _)| name.trim().eq_ignore_ascii_case(key))?;
            Some(value.trim().trim_matches('"'))
        };
        let offered =
            parameter("filename*").and_then(|value| value.rsplit('\'').next()).or(parameter("filename"));
        let names =
            [self.filename.clone(), decoded(offered.unwrap_or_default()), decoded(response.url().path())];
        let name = names.iter().find_map(|name| safe_name(name)).unwrap_or("download".to_owned());
        let content_type = response.header(CONTENT_TYPE).to_lowercase();
        let extension =
            EXTENSIONS.split(' ').find(|extension| content_type.contains(&format!("/{extension}")));
        match extension.filter(|_| !name.contains('.') && self.filename.is_empty()) {
            Some(extension) => format!("{name}.{extension}"),
            None => name,
        }
    }
}

/// Returns the last part of a path as a safe file name: it is not hidden, does not look like an option, and has no
/// character that is special to a shell or a terminal.
fn safe_name(path: &str) -> Option<String> {
    let is_plain = |c: char| {
        c.is_alphanumeric() || " .-_+,=@".contains(c) || unicode_normalization::char::is_combining_mark(c)
    };
    let name = path.rsplit(['/', '\\']).next()?.replace(|c| !is_plain(c), "_");
    let name = name.trim_start_matches(['.', '-', ' ']).trim_end_matches(['.', ' ']);
    let (stem, extension) = split_extension(name);
    Some(format!("{}{extension}", ends(stem, MAX_STEM_BYTES).0)).filter(|name| !name.is_empty())
}

/// Splits a name into its stem and an extension such as `.pdf` or `.tar.gz`.
fn split_extension(name: &str) -> (&str, &str) {
    let dot = name.rfind(".tar.").or(name.rfind('.')).filter(|dot| name.len() - dot <= 16);
    name.split_at(dot.unwrap_or(name.len()))
}

/// Writes the response's body to the spool file while reporting progress, and returns the number of bytes.
async fn receive(
    context: &ToolContext,
    response: &mut PendingResponse,
    name: &str,
    mut spool: std::fs::File,
) -> Result<u64, String> {
    let limit = context.services.web.limits.download_bytes;
    let expected = response.length();
    let mut received = 0;
    let mut shown = Instant::now();
    while expected.unwrap_or(0).max(received) <= limit {
        let Some(piece) = response.next_chunk().await.map_err(|error| error.to_string())? else {
            return Ok(received);
        };
        spool.write_all(&piece).map_err(|error| format!("it cannot be written: {error}"))?;
        received += piece.len() as u64;
        if shown.elapsed() >= PROGRESS_EVERY {
            let whole = expected.map(|bytes| format!(" of {}", size(bytes))).unwrap_or_default();
            (context.services.progress)(
                &context.agent,
                format!("downloading {name}: {}{whole}", size(received)),
            );
            shown = Instant::now();
        }
    }
    Err(format!("{} (web.max_download_mb)", FetchError::TooLarge(limit)))
}

/// Stores the intent, and then puts the finished download in the workspace under an unused name.
fn save(context: &ToolContext, name: &str, details: &str) -> Result<ToolResult, ToolError> {
    let spool = context.services.log.spool_path(&context.id);
    let save_error = |error| format!("{name} cannot be saved: {error}.");
    let after = hash_file(&spool).map_err(save_error)?;
    let _guard = context.services.edit_lock.lock();
    let path = unused_path(context, name)?;
    let shown = context.paths().show(&path);
    let result = ToolResult {
        wrote: Some(shown.clone()),
        ..ToolResult::success(format!("Saved {shown} ({details})."))
    };
    context.record_intent(Effect::Write {
        path: path.clone(),
        before: None,
        after,
        result: result.clone().into(),
    })?;
    context.change(&path, || place_new(&spool, &path, &context.id)).map_err(save_error)?;
    Ok(result)
}

/// Returns an unused path in the downloads folder. A name that is taken gets a number, as in `report-2.pdf`.
fn unused_path(context: &ToolContext, name: &str) -> Result<PathBuf, ToolError> {
    let folder = context.paths().resolve(FOLDER, Access::Write)?;
    let (stem, extension) = split_extension(name);
    let mut names =
        [name.to_owned()].into_iter().chain((2..).map(|number| format!("{stem}-{number}{extension}")));
    let free = names.find(|name| folder.join(name).symlink_metadata().is_err()).unwrap_or_default();
    Ok(context.paths().resolve(&format!("{FOLDER}/{free}"), Access::Write)?)
}

/// Returns the result of an earlier attempt at this call, if that attempt saved its file before a crash.
async fn recover_result(context: &ToolContext) -> Result<Option<ToolResult>, ToolError> {
    for record in context.services.log.read(Selection::Call(&context.id))? {
        if let Entry::Intent { effect: Effect::Write { path, after, result, .. }, .. } = record.entry {
            discard_draft(&path, &context.id);
            return Ok(run_blocking(move || hash_file(&path).is_ok_and(|hash| hash == after))
                .await?
                .then_some(*result));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_a_plain_name() {
        let long = format!("{}.tar.gz", "世".repeat(200));
        for (given, safe) in [
            ("../../.bashrc", Some("bashrc")),
            ("C:\\x\\-rf $(id)\u{1b}\u{202e}.pdf", Some("rf __id___.pdf")),
            ("a/..", None),
            ("報告 2.csv", Some("報告 2.csv")),
            (&long, Some(&format!("{}.tar.gz", "世".repeat(50)))),
        ] {
            assert_eq!(safe_name(given).as_deref(), safe);
        }
    }
}
