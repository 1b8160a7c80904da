//! The `vision` tool, which loads an image into the conversation.

use std::fs::File;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use percent_encoding::percent_decode_str;
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Concurrency, Tool, ToolContext, ToolError, ToolOutput, files};
use crate::extraction::{is_document_file, is_pdf};
use crate::images::{self, MAX_INPUT_BYTES};
use crate::messages::text::{clip, head};
use crate::messages::{ToolResult, Toolset, VisitResult};
use crate::sandbox::Access;

/// Look at an image, or at a page of a PDF.
#[derive(Deserialize, JsonSchema)]
pub struct Vision {
    /// A file's path, an http(s) URL or a data: URL.
    image_url: String,
    page: Option<usize>,
    /// What you want to know.
    #[serde(default)]
    question: String,
}

enum Source {
    File(String),
    Web(Url),
    /// The part of a `data:` URL that follows the scheme.
    Data(String),
}

impl Tool for Vision {
    const NAME: &str = "vision";
    const CONCURRENCY: Concurrency = Concurrency::Read;
    const TOOLSETS: &[Toolset] = &[Toolset::Vision];

    fn summary(&self) -> String {
        self.page.map_or_else(|| self.name(), |page| format!("page {page} of {}", self.name()))
    }

    async fn run(self, context: ToolContext) -> Result<ToolOutput, ToolError> {
        let source = self.source()?;
        let name = self.name();
        let services = context.services.clone();
        let fetched = match &source {
            Source::Web(url) => {
                let failed = |error| context.failed_visit(url, "fetch", error);
                let response = services.web.open_file(url.clone()).await.map_err(failed)?;
                let final_url = response.url().clone();
                let body = response.body(MAX_INPUT_BYTES).await.map_err(failed)?;
                if images::is_image(&body) || is_pdf(&body) {
                    context.record_visit(url.as_str(), final_url.as_str(), VisitResult::File)?;
                }
                body
            }
            Source::File(_) | Source::Data(_) => Vec::new(),
        };
        let _guard = services.image_decode_lock.lock().await;
        context
            .run_with_file_timeout(move |context| {
                let bytes = match source {
                    Source::Web(_) => fetched,
                    Source::Data(data) => decode(&data)?,
                    Source::File(path) => {
                        let path = context.paths().resolve(&path, Access::Read)?;
                        if is_document_file(&path) {
                            let file = File::open(&path)
                                .map_err(|error| format!("{name} cannot be read: {error}"))?;
                            return self.show_page(context, file);
                        }
                        files::load(&path, &name)?.ok_or_else(|| files::missing(context, &path, &name))?
                    }
                };
                if is_pdf(&bytes) {
                    let file = context.services.extractor.file_with(&bytes);
                    return self.show_page(
                        context,
                        file.map_err(|error| format!("{name} cannot be stored: {error}"))?,
                    );
                }
                self.show(context, &name, bytes)
            })
            .await
    }
}

impl Vision {
    fn show_page(&self, context: &ToolContext, pdf: File) -> Result<ToolResult, ToolError> {
        let page = self.page.unwrap_or(1).max(1);
        let name = self.name();
        let image = context
            .services
            .extractor
            .render_page(pdf, page)
            .map_err(|problem| format!("{name} {problem}."))?;
        self.show(context, &format!("Page {page} of {name}"), image)
    }

    fn show(&self, context: &ToolContext, name: &str, bytes: Vec<u8>) -> Result<ToolResult, ToolError> {
        let prepared = images::prepare(bytes).map_err(|problem| format!("{name} {problem}."))?;
        context.services.log.store_blob(&prepared.bytes)?;
        let (width, height) = prepared.original;
        let mut text = format!("{name} is an image of {width}x{height} pixels");
        if let (width, height) = prepared.size
            && prepared.size != prepared.original
        {
            text += &format!(", given here at {width}x{height}");
        }
        Ok(ToolResult {
            images: vec![prepared.to_reference(name, &self.question)],
            ..ToolResult::success(text + ".")
        })
    }

    /// Returns what follows the scheme, if the argument is a `data:` URL.
    fn data(&self) -> Option<&str> {
        let (scheme, data) = self.image_url.trim().split_once(':')?;
        scheme.eq_ignore_ascii_case("data").then_some(data)
    }

    /// Returns the name by which messages refer to the image.
    fn name(&self) -> String {
        self.data()
            .map_or_else(|| clip(self.image_url.trim(), 200).into_owned(), |_| "The data: URL".to_owned())
    }

    fn source(&self) -> Result<Source, ToolError> {
        let location = self.image_url.trim();
        if let Some(data) = self.data() {
            return Ok(Source::Data(data.to_owned()));
        }
        if !head(location, 16).contains("://") {
            return Ok(Source::File(location.to_owned()));
        }
        let url =
            Url::parse(location).map_err(|error| format!("{} is no valid URL: {error}.", self.name()))?;
        Ok(match url.to_file_path() {
            Ok(path) if url.scheme() == "file" => Source::File(path.to_string_lossy().into_owned()),
            _ => Source::Web(url),
        })
    }
}

/// Decodes the content of a `data:` URL. It accepts both base64 alphabets, with or without padding and line breaks.
fn decode(data: &str) -> Result<Vec<u8>, ToolError> {
    let malformed = || ToolError::from("The data: URL is malformed. Its form is data:image/png;base64,...");
    let (header, payload) = data.split_once(',').ok_or_else(malformed)?;
    let mut bytes: Vec<u8> = percent_decode_str(payload).collect();
    if !header.to_lowercase().ends_with(";base64") {
        return Ok(bytes);
    }
    bytes.retain(|byte| !byte.is_ascii_whitespace() && *byte != b'=');
    let standard = |byte: u8| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => other,
    };
    BASE64_STANDARD_NO_PAD
        .decode(bytes.into_iter().map(standard).collect::<Vec<_>>())
        .map_err(|_| malformed())
}
