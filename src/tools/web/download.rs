//! `download_file`. The bytes gather in the call's spool, so only a whole file ever appears in the workspace.

use std::io::Write;
use std::path::PathBuf;
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use percent_encoding::percent_decode_str;
use reqwest::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use schemars::JsonSchema;
use serde::Deserialize;

use super::address;
use crate::journal::{Selection, hash_file};
use crate::messages::text::{ends, one_line, size};
use crate::messages::{Effect, Entry, Found, ToolResult, Toolset};
use crate::sandbox::{Access, discard_draft, place_new};
use crate::tools::call::on_thread;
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
    /// By default, the name that the server gives it.
    #[serde(default)]
    filename: String,
}

impl Tool for DownloadFile {
    const NAME: &str = "download_file";
    const LANE: Concurrency = Concurrency::Exclusive;
    const TOOLSETS: &[Toolset] = &[Toolset::Web];

    fn summary(&self) -> String {
        self.url.clone()
    }

    async fn run(self, call: ToolContext) -> Result<ToolOutput, ToolError> {
        let url = address(&self.url)?;
        if let Some(result) = done_before(&call).await? {
            return Ok(ToolOutput::Done(result));
        }
        call.paths().resolve(FOLDER, Access::Write)?;
        let failed = |reason: String| call.failed_visit(&url, "download", reason + "; nothing was saved");
        let mut arrival =
            call.services.web.open_file(url.clone()).await.map_err(|error| failed(error.to_string()))?;
        let (name, kind) = (self.name(&arrival), one_line(&arrival.header(CONTENT_TYPE), 80));
        let spool = call.services.log.create_spool_file(&call.id)?;
        let bytes = receive(&call, &mut arrival, &name, spool).await.map_err(failed)?;
        call.note_visit(url.as_str(), arrival.url().as_str(), Found::File)?;
        let about = format!("{bytes} bytes{}{kind}", if kind.is_empty() { "" } else { ", " });
        on_thread(move || place(&call, &name, &about)).await?.map(ToolOutput::Done)
    }
}

impl DownloadFile {
    fn name(&self, arrival: &PendingResponse) -> String {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let disposition = arrival.header(CONTENT_DISPOSITION);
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
            [self.filename.clone(), decoded(offered.unwrap_or_default()), decoded(arrival.url().path())];
        let name = names.iter().find_map(|name| safe_name(name)).unwrap_or("download".to_owned());
        let kind = arrival.header(CONTENT_TYPE).to_lowercase();
        let extension = EXTENSIONS.split(' ').find(|extension| kind.contains(&format!("/{extension}")));
        match extension.filter(|_| !name.contains('.') && self.filename.is_empty()) {
            Some(extension) => format!("{name}.{extension}"),
            None => name,
        }
    }
}

/// The last part of a path, such that it is not hidden, is no flag, and means nothing to a shell or a terminal.
fn safe_name(path: &str) -> Option<String> {
    let is_plain = |c: char| {
        c.is_alphanumeric() || " .-_+,=@".contains(c) || unicode_normalization::char::is_combining_mark(c)
    };
    let name = path.rsplit(['/', '\\']).next()?.replace(|c| !is_plain(c), "_");
    let name = name.trim_start_matches(['.', '-', ' ']).trim_end_matches(['.', ' ']);
    let (stem, extension) = split(name);
    Some(format!("{}{extension}", ends(stem, MAX_STEM_BYTES).0)).filter(|name| !name.is_empty())
}

/// The stem, and an extension such as `.pdf` or `.tar.gz`.
fn split(name: &str) -> (&str, &str) {
    let dot = name.rfind(".tar.").or(name.rfind('.')).filter(|dot| name.len() - dot <= 16);
    name.split_at(dot.unwrap_or(name.len()))
}

/// Returns the number of bytes.
async fn receive(
    call: &ToolContext,
    arrival: &mut PendingResponse,
    name: &str,
    mut spool: std::fs::File,
) -> Result<u64, String> {
    let (limit, expected) = (call.services.web.limits.download_bytes, arrival.length());
    let (mut received, mut shown) = (0, Instant::now());
    while expected.unwrap_or(0).max(received) <= limit {
        let Some(piece) = arrival.piece().await.map_err(|error| error.to_string())? else {
            return Ok(received);
        };
        spool.write_all(&piece).map_err(|error| format!("it cannot be written: {error}"))?;
        received += piece.len() as u64;
        if shown.elapsed() >= PROGRESS_EVERY {
            let whole = expected.map(|bytes| format!(" of {}", size(bytes))).unwrap_or_default();
            (call.services.progress)(&call.agent, format!("downloading {name}: {}{whole}", size(received)));
            shown = Instant::now();
        }
    }
    Err(format!("{} (web.max_download_mb)", FetchError::TooLarge(limit)))
}

fn place(call: &ToolContext, name: &str, about: &str) -> Result<ToolResult, ToolError> {
    let (spool, cannot) =
        (call.services.log.spool_path(&call.id), |error| format!("{name} cannot be saved: {error}."));
    let after = hash_file(&spool).map_err(cannot)?;
    let _turn = call.services.editing.lock().unwrap_or_else(PoisonError::into_inner);
    let path = free_path(call, name)?;
    let shown = call.paths().show(&path);
    let result =
        ToolResult { wrote: Some(shown.clone()), ..ToolResult::success(format!("Saved {shown} ({about}).")) };
    call.record_intent(Effect::Write {
        path: path.clone(),
        before: None,
        after,
        result: result.clone().into(),
    })?;
    call.change(&path, || place_new(&spool, &path, &call.id)).map_err(cannot)?;
    Ok(result)
}

fn free_path(call: &ToolContext, name: &str) -> Result<PathBuf, ToolError> {
    let (folder, (stem, extension)) = (call.paths().resolve(FOLDER, Access::Write)?, split(name));
    let mut names =
        [name.to_owned()].into_iter().chain((2..).map(|number| format!("{stem}-{number}{extension}")));
    let free = names.find(|name| folder.join(name).symlink_metadata().is_err()).unwrap_or_default();
    Ok(call.paths().resolve(&format!("{FOLDER}/{free}"), Access::Write)?)
}

/// The result of this very call, if it had saved its file before a crash.
async fn done_before(call: &ToolContext) -> Result<Option<ToolResult>, ToolError> {
    for record in call.services.log.read(Selection::Call(&call.id))? {
        if let Entry::Intent { effect: Effect::Write { path, after, result, .. }, .. } = record.entry {
            discard_draft(&path, &call.id);
            return Ok(on_thread(move || hash_file(&path).is_ok_and(|hash| hash == after))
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
