//! Puts a request of the inbox into words and buttons for a chat.

use crate::messages::text::{head, one_line};
use crate::messages::{ButtonChoice, ChatButtons, InboxItem, InboxKind};
use crate::report::escape_markdown;
use crate::service::RequestText;
use crate::ui::sanitize;

/// A longer request goes along as a file, and only its start is a message.
const MAX_SHOWN_CHARS: usize = 2_000;
/// Matrix has a reaction for each of the numbers up to this one. A further choice can be typed.
const MAX_BUTTONS: usize = 9;

pub fn describe(item: &InboxItem) -> RequestText {
    let text = sanitize(item.text.trim());
    let start = head(&text, MAX_SHOWN_CHARS);
    let whole = (start.len() < text.len()).then(|| text.to_string());
    let cut =
        if whole.is_some() { "\n\n**That is only the start. All of it is in request.txt.**" } else { "" };
    let task = literal(&one_line(&item.title, 80));
    let (markdown, choices) = match &item.kind {
        InboxKind::Approval { tool, reason, always_allows } => {
            let mut markdown = format!(
                "**Allow {}?** For: {task}\n\n{}{cut}\n\nYou are asked since {}.",
                literal(tool),
                code_block(start),
                literal(reason)
            );
            let mut choices =
                vec![(ButtonChoice::Approve, "Approve".to_owned()), (ButtonChoice::Deny, "Deny".to_owned())];
            if !always_allows.is_empty() {
                let allowed = literal(&one_line(&always_allows.join(", and "), 300));
                markdown += &format!(" With \"always\", agents in this project may {allowed}.");
                choices.push((ButtonChoice::Always, "Always, in this project".to_owned()));
            }
            (markdown, choices)
        }
        InboxKind::Question { choices, multi_select } => {
            let numbered = choices.iter().map(|choice| one_line(&sanitize(choice), 300)).zip(1..);
            let list: String = numbered
                .clone()
                .map(|(choice, number)| format!("\n{number}. {}", literal(&choice)))
                .collect();
            let how = if *multi_select {
                "Reply with the numbers that you want, or in words."
            } else {
                "Reply to this message to answer in words."
            };
            let buttons = numbered
                .take(MAX_BUTTONS)
                .map(|(choice, number)| (ButtonChoice::Pick(number), one_line(&choice, 60)));
            (
                format!("**A question** for: {task}\n\n{}{cut}\n{list}\n\n{how}", literal(start)),
                buttons.collect(),
            )
        }
    };
    RequestText { markdown, buttons: ChatButtons { request: item.id.clone(), choices }, whole }
}

/// Returns Markdown that shows the text as it is.
pub fn literal(text: &str) -> String {
    escape_markdown(&sanitize(text))
}

/// The fence is longer than any in the text, so the text cannot end it.
fn code_block(text: &str) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}\n{text}\n{fence}")
}
