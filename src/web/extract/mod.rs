//! Turns a page into text. Parsers can panic, overflow or spin on what a stranger made, so they run in a
//! process of their own.

pub mod feed;
mod html;
mod meta_redirect;
pub mod nesting;
pub mod reader;
mod tables;

use std::time::Duration;

use reqwest::Url;
use reqwest::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub(super) use html::text_of;
pub(super) use nesting::is_nested_too_deeply;

use super::fetch::Form;
use super::{FetchError, Fetcher};
use crate::extraction::{Extractor, has_document_name, has_document_signature};
use crate::messages::text::head;
use crate::sandbox::{CLAIM_MEMORY_ON_USE, KeeperPool, ProcessSpec, own_executable};

const MAX_PAGE_BYTES: usize = 10 << 20;
const MAX_DOCUMENT_BYTES: usize = 50 << 20;
const MAX_TEXT_CHARS: usize = 4_000_000;
/// In the text of a page, this stands at the place that the fragment of its address names.
pub const ANCHOR_MARK: char = '\u{fdd0}';
const TIME_LIMIT: Duration = Duration::from_secs(30);
/// The limit on pages in a row that only redirect.
const MAX_HOPS: usize = 5;
const USE_DOWNLOAD: &str = "save it with download_file";

/// The text of a page, and the address at which the redirects ended.
pub struct Page {
    pub final_url: Url,
    pub text: String,
}

/// What the reader process has extracted from a body.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Extraction {
    Text(String),
    /// The page only redirects, by a refresh or by a form that submits itself.
    Onward {
        url: String,
        form: Option<Form>,
    },
    /// There is no text, for this reason.
    Unreadable(String),
}

/// Fetches a page and returns its text. The error completes "It cannot be read:".
pub async fn read(
    fetcher: &Fetcher,
    keeper_pool: &KeeperPool,
    extractor: &Extractor,
    mut url: Url,
) -> Result<Page, String> {
    let fragment = url.fragment().map(str::to_owned);
    url.set_fragment(None);
    let mut form = None;
    for _ in 0..=MAX_HOPS {
        let response = fetcher.open_page(url, form).await.map_err(explain)?;
        let final_url = response.url().clone();
        let media_type = response.header(CONTENT_TYPE).to_lowercase();
        let is_labelled_document = ["pdf", "officedocument", "opendocument", "ms-excel", "octet-stream"]
            .iter()
            .any(|word| media_type.contains(word));
        let may_be_document = is_labelled_document || has_document_name(final_url.path());
        let body = response
            .body(if may_be_document { MAX_DOCUMENT_BYTES } else { MAX_PAGE_BYTES })
            .await
            .map_err(explain)?;
        let is_notebook = final_url.path().ends_with(".ipynb") && body.trim_ascii_start().starts_with(b"{");
        if has_document_signature(&body) || is_notebook {
            return Ok(Page { final_url, text: read_document(extractor.clone(), body).await? });
        }
        let mut with_fragment = final_url.clone();
        with_fragment.set_fragment(fragment.as_deref());
        match run_reader(keeper_pool, &with_fragment, &media_type, body).await {
            Extraction::Text(text) => return Ok(Page { final_url, text }),
            Extraction::Unreadable(reason) => return Err(reason),
            Extraction::Onward { url: next, form: fields } => {
                url = Url::parse(&next).map_err(|error| error.to_string())?;
                form = fields;
            }
        }
    }
    Err(format!("it redirects more than {MAX_HOPS} times by refreshes or forms"))
}

async fn read_document(extractor: Extractor, body: Vec<u8>) -> Result<String, String> {
    // A character takes up to four bytes.
    let extract =
        move || extractor.read_bytes(&body).map(|document| document.beginning(4 * MAX_TEXT_CHARS + 1));
    let text = tokio::task::spawn_blocking(extract).await.map_err(|error| error.to_string())?;
    text.map(cut_to_limit).map_err(|problem| format!("it {problem}; download_file can save it as it is"))
}

fn cut_to_limit(text: String) -> String {
    match head(&text, MAX_TEXT_CHARS) {
        start if start.len() < text.len() => format!("{start}\n[cut at {MAX_TEXT_CHARS} characters]"),
        _ => text,
    }
}

/// Converts a whole HTML file to Markdown. Unlike a fetched page, the file keeps its footer, where the
/// sources may be listed.
pub fn markdown_of_html(html: &str) -> Option<String> {
    let converter =
        htmd::HtmlToMarkdown::builder().skip_tags(vec!["head", "script", "style", "img", "svg"]).build();
    (!is_nested_too_deeply(html)).then(|| converter.convert(html).ok()).flatten()
}

fn explain(error: FetchError) -> String {
    match error {
        FetchError::TooLarge(_) => format!("{error}; {USE_DOWNLOAD}"),
        other => other.to_string(),
    }
}

/// Extracts the text of a body in the reader process, within a time limit.
async fn run_reader(keeper_pool: &KeeperPool, url: &Url, media_type: &str, body: Vec<u8>) -> Extraction {
    let work = async {
        let args = vec![reader::FLAG.to_owned()];
        let env = [(reader::MARKER_VARIABLE, "1"), CLAIM_MEMORY_ON_USE];
        let env = env.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let spec = ProcessSpec {
            program: own_executable()?,
            args,
            env,
            folder: "/".into(),
            ..ProcessSpec::default()
        };
        let (_process, mut stream) = keeper_pool.start_duplex(spec).await?;
        stream.write_all(format!("{url}\n{media_type}\n").as_bytes()).await?;
        stream.write_all(&body).await?;
        stream.shutdown().await?;
        drop(body);
        let mut reply = Vec::new();
        stream.read_to_end(&mut reply).await?;
        std::io::Result::Ok(serde_json::from_slice(&reply)?)
    };
    match tokio::time::timeout(TIME_LIMIT, work).await {
        Ok(Ok(extraction)) => extraction,
        Ok(Err(_)) => {
            Extraction::Unreadable(format!("it is damaged, or too complex to take apart; {USE_DOWNLOAD}"))
        }
        Err(_) => Extraction::Unreadable(format!(
            "its text was not out after {} seconds; {USE_DOWNLOAD}",
            TIME_LIMIT.as_secs()
        )),
    }
}
