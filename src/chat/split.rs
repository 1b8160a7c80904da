//! Cuts Markdown into parts that each fit in one message.

use crate::messages::ChannelKind;
use crate::report;

/// Returns the parts of a text. A cut falls between lines where it can, and a block of code that is cut is opened again.
pub fn split(kind: ChannelKind, markdown: &str) -> Vec<String> {
    // Each limit leaves room for the line that is added to a request when it has been answered.
    let (limit, render): (usize, fn(&str) -> String) = match kind {
        ChannelKind::Telegram => (3_950, report::to_telegram),
        ChannelKind::Slack => (2_850, report::to_slack),
        // An event has at most 64 KiB, and an edit holds the text four times.
        ChannelKind::Matrix => (5_000, |text| report::to_html(text, |_| None)),
    };
    let fits = |part: &str| length(part) <= limit && length(&render(part)) <= limit;
    let mut parts = Vec::new();
    let mut rest = markdown.trim();
    let mut fence: Option<String> = None;
    while !rest.is_empty() {
        // Markup can make a text several times as long, so ever shorter starts are tried.
        let mut room = limit;
        let (part, taken, fence_after) = loop {
            let start = start_of(rest, room);
            let fence_after = fence_after(fence.clone(), start);
            let opening = fence.iter().map(String::as_str);
            let part = opening
                .chain([start.trim_end_matches('\n')])
                .chain(fence_after.as_deref())
                .collect::<Vec<_>>()
                .join("\n");
            if fits(&part) || room < 50 {
                break (part, start.len(), fence_after);
            }
            room = room * 7 / 8;
        };
        parts.extend(Some(part).filter(|part| !render(part).trim().is_empty()));
        rest = rest.get(taken..).unwrap_or_default();
        fence = fence_after;
    }
    parts
}

/// Telegram counts in UTF-16.
fn length(text: &str) -> usize {
    text.encode_utf16().count()
}

/// Returns a start of at most this many characters, which ends with a line or else with a word if that loses little room.
fn start_of(text: &str, room: usize) -> &str {
    let Some((end, _)) = text.char_indices().nth(room) else { return text };
    let start = text.get(..end).unwrap_or(text);
    let after_last = |separator| start.rfind(separator).filter(|at| *at > end / 2).map(|at| at + 1);
    text.get(..after_last('\n').or(after_last(' ')).unwrap_or(end)).unwrap_or(start)
}

/// Returns the fence of the block of code that is open after these lines.
fn fence_after(mut open: Option<String>, lines: &str) -> Option<String> {
    for line in lines.lines().map(str::trim) {
        let Some(mark) = line.chars().next().filter(|mark| "`~".contains(*mark)) else { continue };
        let after = line.trim_start_matches(mark);
        // No fence is ever so long that opening it again would fill a message.
        let fence = mark.to_string().repeat((line.len() - after.len()).min(100));
        open = match open {
            None if fence.len() >= 3 && !after.contains('`') => Some(fence),
            Some(opening) if after.is_empty() && fence.starts_with(&opening) => None,
            unchanged => unchanged,
        };
    }
    open
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_fits_and_keeps_its_words() {
        let mut chance = fastrand::Rng::with_seed(1);
        let pieces = [
            "word ",
            "\n",
            "\n\n",
            "\n```\n",
            "<&>",
            "😀",
            "**",
            "@name ",
            "\n| a | b |\n|---|---|\n",
            "\n- ",
        ];
        for _ in 0..30 {
            let text: String = (0..chance.usize(1..4_000)).filter_map(|_| chance.choice(pieces)).collect();
            let parts = split(ChannelKind::Telegram, &text);
            assert!(parts.iter().all(|part| length(&report::to_telegram(part)) <= 4_096));
            assert_eq!(parts.concat().matches('😀').count(), text.matches('😀').count());
        }
    }

    #[test]
    fn a_block_of_code_that_is_cut_stays_code() {
        let parts =
            split(ChannelKind::Telegram, &format!("````sh\n{}```\n````\nafter", "echo *a*\n".repeat(1_000)));
        let rendered: Vec<String> = parts.iter().map(|part| report::to_telegram(part)).collect();
        assert!(rendered.len() > 2 && rendered.iter().all(|part| part.starts_with("<pre>echo")));
        assert_eq!(rendered.concat().matches("echo *a*\n").count(), 1_000);
        assert!(rendered.concat().ends_with("```\n</pre>\nafter"));
    }
}
