//! Turns an agent's Markdown into what a person is handed: a self-contained page, a mail, or a message for a chat.
//!
//! The Markdown may quote web pages. So in every form, HTML in it stays text, and nothing is loaded from elsewhere.

mod chat_markup;
mod files;
mod html;
mod page;

use pulldown_cmark::{Event, Options, Parser, Tag};

pub use chat_markup::{escape as escape_for_slack, to_slack, to_telegram};
pub use files::{UNKNOWN_MEDIA_TYPE, media_type, mentioned_files, read_file, store_files};
use html::escape;
pub use html::to_html;
pub use page::{GENERATOR, Page, Part, parts_of_session, render};

use crate::documents;

fn parser(markdown: &str) -> Parser<'_> {
    let options = Options::ENABLE_TABLES
        | Options::ENABLE_FOOTNOTES
        | Options::ENABLE_STRIKETHROUGH
        | Options::ENABLE_TASKLISTS;
    Parser::new_ext(markdown, options)
}

/// Returns whether a link leads to a page or a mail address, as opposed to a file or a script.
fn is_safe_link(target: &str) -> bool {
    ["http://", "https://", "mailto:"]
        .iter()
        .any(|scheme| target.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme)))
}

/// Returns Markdown that shows the text as it is.
pub fn escape_markdown(text: &str) -> String {
    let escape = |character: char| {
        if "\\`*_[]<>~|#&".contains(character) { format!("\\{character}") } else { character.to_string() }
    };
    text.chars().map(escape).collect()
}

/// Returns Markdown for another program to render, in which HTML is escaped and remote images are only links.
pub fn inert_markdown(markdown: &str) -> String {
    let mut edits = Vec::new();
    for (event, range) in parser(markdown).into_offset_iter() {
        match event {
            Event::Html(_) | Event::InlineHtml(_) => {
                let written = markdown.get(range.clone()).unwrap_or_default();
                // What was inside an HTML block is read as Markdown once the block is gone.
                edits.push((range, written.replace('\\', "\\\\").replace('<', "\\<").replace("![", "!\\[")));
            }
            Event::Start(Tag::Image { dest_url, .. }) if dest_url.contains("//") => {
                edits.push((range.start..range.start + 1, String::new()))
            }
            _ => {}
        }
    }
    documents::apply(markdown, &edits)
}

/// Returns the text for a file that lies `depth` folders down, with its links to these files of the workspace adjusted.
pub fn with_links_from_below(markdown: &str, depth: usize, files: &[String]) -> String {
    let up = "../".repeat(depth);
    let mut text = markdown.to_owned();
    for file in files {
        for spelling in [file.clone(), format!("./{file}"), file.replace(' ', "%20")] {
            for opening in ["](", "](<", "]: "] {
                text = text.replace(
                    &format!("{opening}{spelling}"),
                    &format!("{opening}{up}{}", spelling.trim_start_matches("./")),
                );
            }
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inert_markdown_loads_nothing() {
        let text = inert_markdown(
            "![a](https://t.test/p.png) <img src=x> ![b](outputs/b.png)\n\n<div>\n![c](//t.test/c)\n</div>\n",
        );
        let is_active = |event: &Event| match event {
            Event::Start(Tag::Image { dest_url, .. }) => **dest_url != *"outputs/b.png",
            other => matches!(other, Event::Html(_) | Event::InlineHtml(_)),
        };
        assert_eq!(parser(&text).find(is_active), None, "{text}");
        assert!(text.contains("![b](outputs/b.png)"));
    }
}
