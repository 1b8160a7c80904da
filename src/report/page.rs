//! Builds a report as one HTML file, with its charts inside and a list of its sources that says how each was checked.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{escape, is_safe_link, media_type, mentioned_files, read_file, to_html};
use crate::citations::{Claims, DocumentFinder, Sources, canonical_url};
use crate::config::Secrets;
use crate::documents::front_matter::FrontMatter;
use crate::documents::{self, Outline, is_markdown};
use crate::journal::{self, Selection};
use crate::messages::text::{clip, one_line};
use crate::messages::{Citation, CitationAudit, CitationStatus, Entry, MessageKind, Outcome, Seq, Timestamp};

/// This marks a file as one that may be made again.
pub const GENERATOR: &str = "<meta name=\"generator\" content=\"hakase\">";
/// Even if something got past the escaping, a browser would run and load nothing.
const POLICY: &str =
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";
const MAX_QUESTION_CHARS: usize = 1_000;

/// One Markdown text of a report.
#[derive(Default)]
pub struct Part {
    /// The file that it comes from, by which its relative links are resolved. An answer has none.
    pub file: String,
    /// The request that it answers.
    pub question: String,
    pub markdown: String,
    pub caveats: Vec<String>,
}

/// Returns the Markdown reports in `outputs/` that a session has written or has named in an answer, and then its answers.
pub fn parts_of_session(finder: DocumentFinder, secrets: &Secrets) -> journal::Result<Vec<Part>> {
    let mut files = Vec::new();
    let mut answers = Vec::new();
    let mut question = String::new();
    finder.journal.scan(
        finder.session,
        Selection::Kinds(&["message", "call_finished", "ended"], Seq::START),
        |record| match record.entry {
            Entry::CallFinished { result, .. } => {
                files.extend(
                    result
                        .wrote
                        .into_iter()
                        .chain(result.changed)
                        .filter(|file| file.starts_with("outputs/")),
                );
            }
            _ if !record.agent.is_orchestrator() => {}
            Entry::Message { kind: MessageKind::Prompt, text, .. } => question = text,
            Entry::Ended(Outcome::Completed { text, caveats, .. }) => {
                files.extend(mentioned_files(&text).into_iter().filter(|file| file.starts_with("outputs/")));
                answers.push(Part {
                    question: std::mem::take(&mut question),
                    markdown: text,
                    caveats,
                    ..Part::default()
                });
            }
            _ => {}
        },
    )?;
    let mut seen = HashSet::new();
    files.retain(|file| is_markdown(file) && seen.insert(file.clone()));
    let reports = files.into_iter().filter_map(|file| {
        let markdown = documents::decode(&read_file(finder.paths, secrets, &file).ok()?).ok()?;
        Some(Part { file, markdown, ..Part::default() })
    });
    Ok(reports.chain(answers).collect())
}

/// A report as HTML.
pub struct Page {
    pub html: String,
    pub audit: CitationAudit,
    /// Why each picture that the text refers to, and that is not in the page, could not be read.
    pub missing_pictures: BTreeSet<String>,
}

/// Builds the page, and checks its citations. This blocks.
pub fn render(parts: &[Part], finder: DocumentFinder, secrets: &Secrets) -> journal::Result<Page> {
    let sources = Sources::all_of(finder.journal, finder.session)?;
    let mut audit = CitationAudit::default();
    let mut body = String::new();
    let mut title = String::new();
    let embedded = RefCell::new(HashSet::new());
    let missing_pictures = RefCell::new(BTreeSet::new());
    for part in parts {
        let folder = Path::new(&part.file).parent().unwrap_or(Path::new(""));
        let markdown =
            if part.file.is_empty() { &part.markdown } else { FrontMatter::of(&part.markdown).body() };
        if title.is_empty() {
            title = Some(Outline::of(markdown).heading)
                .filter(|heading| !heading.is_empty())
                .unwrap_or(part.question.clone());
        }
        let image_source = |name: &str| {
            let bytes = read_file(finder.paths, secrets, folder.join(name).to_str()?)
                .or_else(|_| read_file(finder.paths, secrets, name))
                .map_err(|problem| missing_pictures.borrow_mut().insert(problem))
                .ok()?;
            let source = format!("data:{};base64,{}", media_type(name), BASE64_STANDARD.encode(bytes));
            // An answer often names a chart that its report has shown already.
            (embedded.borrow_mut().insert(source.clone()) || !part.file.is_empty()).then_some(source)
        };
        body += "<section dir=\"auto\">\n";
        if !part.question.is_empty() {
            body += &format!(
                "<p class=\"question\">{}</p>\n",
                escape(&clip(part.question.trim(), MAX_QUESTION_CHARS))
            );
        }
        body += &to_html(markdown, image_source);
        body.extend(
            part.caveats.iter().map(|caveat| format!("<p class=\"bad\">Caveat: {}</p>\n", escape(caveat))),
        );
        body += "</section>\n";

        let mut claims = Claims::of(markdown);
        claims.check_documents(|name| finder.open(folder, name));
        let checked = sources.audit(&claims, |page| String::from_utf8(finder.journal.blob(page)?).ok());
        audit.citations.extend(checked.citations);
        audit.unfound_quotes.extend(checked.unfound_quotes);
    }
    let mut listed = HashSet::new();
    audit.citations.retain(|citation| listed.insert(canonical_url(&citation.url)));
    let html = format!(
        "<!doctype html>\n<html>\n<head>\n<meta charset=\"utf-8\">\n{GENERATOR}\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n<meta name=\"referrer\" content=\"no-referrer\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<title>{}</title>\n<style>\n{}</style>\n</head>\n\
         <body>\n{body}{}<footer>Made with hakase on {}.</footer>\n</body>\n</html>\n",
        escape(&one_line(if title.is_empty() { "Report" } else { &title }, 120)),
        include_str!("page.css"),
        list_of_sources(&audit, &sources),
        Timestamp::now().day()
    );
    Ok(Page { html, audit, missing_pictures: missing_pictures.into_inner() })
}

fn list_of_sources(audit: &CitationAudit, sources: &Sources) -> String {
    if audit.citations.is_empty() {
        return String::new();
    }
    let item = |citation: &Citation| {
        let url = escape(&citation.url);
        let name = if is_safe_link(&citation.url) {
            format!("<a href=\"{url}\">{url}</a>")
        } else {
            url.replace("#page=", ", page ")
        };
        let reason =
            citation.reason.as_ref().map(|reason| format!(": {}", one_line(reason, 100))).unwrap_or_default();
        let (class, check) = match (citation.status, &citation.earlier, sources.read_at(&citation.url)) {
            (CitationStatus::Read, Some(earlier), _) => ("good", format!("✓ {earlier}")),
            (CitationStatus::Read, _, Some(at)) => ("good", format!("✓ read on {}", at.day())),
            (CitationStatus::Read, ..) => ("good", "✓ checked against the document".to_owned()),
            (CitationStatus::Failed, ..) => ("bad", format!("✗ failed to load{reason}")),
            (CitationStatus::Unread, ..) => ("bad", format!("✗ not read{reason}")),
        };
        let unfound = audit
            .unfound_quotes
            .iter()
            .filter(|quotation| canonical_url(&quotation.url) == canonical_url(&citation.url));
        let quotes: BTreeSet<&str> = unfound.map(|quotation| quotation.quote.as_str()).collect();
        let quotes = quotes.into_iter().map(|quote| {
            format!(
                "<br><span class=\"bad\">✗ quotation not found there: “{}”</span>",
                escape(&one_line(quote, 300))
            )
        });
        format!(
            "<li>{name} <span class=\"{class}\">{}</span>{}</li>\n",
            escape(&check),
            quotes.collect::<String>()
        )
    };
    format!(
        "<section id=\"sources\">\n<h2>Sources, as checked</h2>\n<ol>\n{}</ol>\n<p class=\"quiet\">These marks come from hakase's record, and \
         not from the model. A ✓ shows that a source was read, not that it supports the claim.</p>\n</section>\n",
        audit.citations.iter().map(item).collect::<String>()
    )
}
