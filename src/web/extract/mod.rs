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
/// Pages in a row that only send the reader on.
const MAX_HOPS: usize = 5;
const USE_DOWNLOAD: &str = "save it with download_file";

pub struct Page {
    pub final_url: Url,
    pub text: String,
}

/// What the reader makes of a body.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Reading {
    Text(String),
    /// It only sends a browser on, by a refresh or by a form that submits itself.
    Onward {
        url: String,
        form: Option<Form>,
    },
    /// Why there is no text.
    Unreadable(String),
}

/// The error completes "It cannot be read:".
pub async fn read(fetcher: &Fetcher, keeper_pool: &KeeperPool, mut url: Url) -> Result<Page, String> {
    let mut form = None;
    for _ in 0..=MAX_HOPS {
        let arrival = fetcher.open_page(url, form).await.map_err(explain)?;
        let (final_url, media_type) = (arrival.url().clone(), arrival.header(CONTENT_TYPE).to_lowercase());
        let may_be_pdf = media_type.contains("pdf") || final_url.path().to_lowercase().ends_with(".pdf");
        let body =
            arrival.body(if may_be_pdf { MAX_PDF_BYTES } else { MAX_PAGE_BYTES }).await.map_err(explain)?;
        match interpret(keeper_pool, &final_url, &media_type, body).await {
            Reading::Text(text) => return Ok(Page { final_url, text }),
            Reading::Unreadable(reason) => return Err(reason),
            Reading::Onward { url: next, form: fields } => {
                (url, form) = (Url::parse(&next).map_err(|error| error.to_string())?, fields);
            }
        }
    }
    Err(format!("it redirects more than {MAX_HOPS} times by refreshes or forms"))
}

/// The text of a PDF that lies on the disk, if it has any.
pub async fn text_of_pdf(keeper_pool: &KeeperPool, bytes: Vec<u8>) -> Option<String> {
    match interpret(keeper_pool, &Url::parse("file:///report.pdf").ok()?, "application/pdf", bytes).await {
        Reading::Text(text) => Some(text),
        Reading::Onward { .. } | Reading::Unreadable(_) => None,
    }
}

/// A whole HTML file as Markdown. Unlike a page that is fetched, it keeps its footer, where the sources may stand.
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

async fn interpret(keeper_pool: &KeeperPool, url: &Url, media_type: &str, body: Vec<u8>) -> Reading {
    let work = async {
        let (args, env) = (vec![reader::FLAG.to_owned()], vec![(reader::MARK.to_owned(), "1".to_owned())]);
        let job = ProcessSpec {
            program: own_executable()?,
            args,
            env,
            folder: "/".into(),
            ..ProcessSpec::default()
        };
        let (_process, mut line) = keeper_pool.converse(job).await?;
        line.write_all(format!("{url}\n{media_type}\n").as_bytes()).await?;
        line.write_all(&body).await?;
        line.shutdown().await?;
        drop(body);
        let mut reply = Vec::new();
        line.read_to_end(&mut reply).await?;
        std::io::Result::Ok(serde_json::from_slice(&reply)?)
    };
    match tokio::time::timeout(TIME_LIMIT, work).await {
        Ok(Ok(reading)) => reading,
        Ok(Err(_)) => {
            Reading::Unreadable(format!("it is damaged, or too complex to take apart; {USE_DOWNLOAD}"))
        }
        Err(_) => Reading::Unreadable(format!(
            "its text was not out after {} seconds; {USE_DOWNLOAD}",
            TIME_LIMIT.as_secs()
        )),
    }
}
