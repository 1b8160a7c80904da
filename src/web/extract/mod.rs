//! Turns a page into text. Parsers can panic, overflow or spin on what a stranger made, so they run in a
//! process of their own.

mod feed;
mod html;
mod meta_redirect;
mod nesting;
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
use crate::sandbox::{KeeperPool, ProcessSpec, own_executable};

const MAX_PAGE_BYTES: usize = 10 << 20;
const MAX_PDF_BYTES: usize = 50 << 20;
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
enum Extraction {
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
pub async fn read(fetcher: &Fetcher, keeper_pool: &KeeperPool, mut url: Url) -> Result<Page, String> {
    let mut form = None;
    for _ in 0..=MAX_HOPS {
        let response = fetcher.open_page(url, form).await.map_err(explain)?;
        let final_url = response.url().clone();
        let media_type = response.header(CONTENT_TYPE).to_lowercase();
        let may_be_pdf = media_type.contains("pdf") || final_url.path().to_lowercase().ends_with(".pdf");
        let body =
            response.body(if may_be_pdf { MAX_PDF_BYTES } else { MAX_PAGE_BYTES }).await.map_err(explain)?;
        match run_reader(keeper_pool, &final_url, &media_type, body).await {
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

/// Returns the text of a local PDF file, if it has any.
pub async fn text_of_pdf(keeper_pool: &KeeperPool, bytes: Vec<u8>) -> Option<String> {
    match run_reader(keeper_pool, &Url::parse("file:///report.pdf").ok()?, "application/pdf", bytes).await {
        Extraction::Text(text) => Some(text),
        Extraction::Onward { .. } | Extraction::Unreadable(_) => None,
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
        let env = vec![(reader::MARKER_VARIABLE.to_owned(), "1".to_owned())];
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
