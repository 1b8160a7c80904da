//! Implements the process that reads one page. It takes an address, a media type and a body on standard
//! input, and writes an [`Extraction`] as JSON.

use std::io::{self, BufRead, Read, Write};
use std::process::ExitCode;

use encoding_rs::{Encoding, UTF_8};
use reqwest::Url;

use super::{Extraction, USE_DOWNLOAD, cut_to_limit, feed, html};
use crate::documents::first_malformed;
use crate::messages::text::{head, one_line};
use crate::sandbox::limit_own_memory;

pub(super) const FLAG: &str = "--page-reader";
/// An environment variable that must be set as well as the flag, since a program that embeds hakase has
/// arguments of its own.
pub(super) const MARKER_VARIABLE: &str = "HAKASE_PAGE_READER";
const MEMORY_BYTES: u64 = 2 << 30;
const STACK_BYTES: usize = 64 << 20;

/// Returns whether this process was started as the page reader.
pub fn is_this_process() -> bool {
    std::env::var_os(MARKER_VARIABLE).is_some() && std::env::args_os().nth(1).is_some_and(|arg| arg == FLAG)
}

pub fn main() -> ExitCode {
    limit_own_memory(MEMORY_BYTES);
    // Nobody reads what a panic would print.
    std::panic::set_hook(Box::new(|_| {}));
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(serve);
    if let Ok(Ok(Ok(()))) = thread.map(|thread| thread.join()) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

fn serve() -> io::Result<()> {
    let mut input = io::stdin().lock();
    let mut url = String::new();
    let mut media_type = String::new();
    let mut body = Vec::new();
    input.read_line(&mut url)?;
    input.read_line(&mut media_type)?;
    input.read_to_end(&mut body)?;
    let url = Url::parse(&url).map_err(io::Error::other)?;
    let extraction = match read(&url, media_type.trim(), &body) {
        Extraction::Text(text) if text.trim().is_empty() => Extraction::Unreadable("it is empty".to_owned()),
        Extraction::Text(text) => Extraction::Text(cut_to_limit(text)),
        extraction => extraction,
    };
    io::stdout().write_all(&serde_json::to_vec(&extraction)?)
}

/// Extracts the text of a body. Servers often mislabel content, so the body counts for more than its media
/// type.
pub fn read(url: &Url, media_type: &str, body: &[u8]) -> Extraction {
    let kind = media_type.split(';').next().unwrap_or_default().trim();
    if kind.starts_with("image/") && !kind.contains("svg") {
        return Extraction::Unreadable("it is an image; look at it with vision".to_owned());
    }
    let declared = declared_encoding(media_type, body).unwrap_or(UTF_8);
    let (text, _, is_malformed) = declared.decode(body);
    let problem = is_malformed.then(|| first_malformed(body, declared)).flatten();
    match (read_text(url, kind, &text), problem) {
        (Extraction::Text(text), Some(problem)) => Extraction::Text(format!(
            "[This page {}, so each \u{fffd} stands for bytes that could not be read, and other non-ASCII \
             characters may be wrong. For the exact text, {USE_DOWNLOAD} and read it with its encoding.]\n{text}",
            problem.cause()
        )),
        (extraction, _) => extraction,
    }
}

/// Extracts the text of a decoded body. `kind` is the media type without its parameters.
fn read_text(url: &Url, kind: &str, text: &str) -> Extraction {
    if head(text, 1024).contains('\0') {
        return Extraction::Unreadable(format!("it is not text ({}); {USE_DOWNLOAD}", one_line(kind, 60)));
    }
    let opening = head(text.trim_start(), 1024).to_lowercase();
    let has_tag = |tags: &[&str]| opening.starts_with('<') && tags.iter().any(|tag| opening.contains(tag));
    if has_tag(&["<rss", "<feed", "<rdf:rdf"])
        && let Some(list) = feed::read(url, text)
    {
        return Extraction::Text(list);
    } else if opening.starts_with(['{', '[']) && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() {
        return Extraction::Text(text.trim().to_owned());
    } else if kind.contains("html")
        || (kind != "text/plain" && has_tag(&["<!doctype html", "<html", "<body"]))
    {
        return html::read(url, text);
    }
    Extraction::Text(text.replace("\r\n", "\n"))
}

/// Returns the encoding that the header declares, or else the one that the page declares. In decoding, a byte
/// order mark overrules both.
fn declared_encoding(media_type: &str, body: &[u8]) -> Option<&'static Encoding> {
    let after = |text: &str, key: &str| {
        let label = text.split_once(key)?.1.trim_start_matches(['=', '"', '\'', ' ']);
        Encoding::for_label(label.split(['"', '\'', ';', ' ', '>', '/']).next()?.as_bytes())
    };
    let start = String::from_utf8_lossy(&body[..body.len().min(4096)]).to_lowercase();
    let in_page = || after(&start, "charset").or_else(|| after(start.strip_prefix("<?xml")?, "encoding"));
    let in_page = || in_page().filter(|_| start.trim_start().starts_with('<')).map(Encoding::output_encoding);
    after(media_type, "charset").or_else(in_page)
}
