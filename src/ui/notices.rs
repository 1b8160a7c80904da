//! The words for what befalls a run, which are the same in every front end.

use std::time::Duration;

use super::{Tone, duration};
use crate::messages::text::{count, one_line};
use crate::messages::{CitationAudit, EventKind, Method, Reading};

pub const LINE_CHARS: usize = 120;
/// A call's time is worth showing from here on.
pub const SLOW: Duration = Duration::from_secs(1);

/// `None` for the events that a front end shows in a way of its own.
pub fn notice(event: &EventKind) -> Option<(Tone, String)> {
    let text = match event {
        EventKind::Reminder { text } => {
            return Some((Tone::Quiet, format!("reminder {}", one_line(text, 3 * LINE_CHARS))));
        }
        EventKind::Retrying { attempt, max_attempts, delay_ms, until, reason } => {
            let wait = Duration::from_millis(*delay_ms);
            let until =
                if wait >= SLOW { format!(", waiting until {}", until.clock()) } else { String::new() };
            format!("↻ {reason}; attempt {attempt} of {max_attempts} in {}{until}", duration(wait))
        }
        EventKind::ModelChanged { from, to, reason } => {
            format!("↻ falling back from {from} to {to}: {reason}")
        }
        EventKind::Compacted { method, tokens_before, tokens_after } => {
            let how = match method {
                Method::Snip => "long output snipped",
                Method::Summary => "earlier steps summarised",
                Method::Excerpt => "earlier steps cut to an excerpt",
            };
            return Some((
                Tone::Quiet,
                format!("≡ compacted from about {tokens_before} to {tokens_after} tokens: {how}"),
            ));
        }
        EventKind::SentBack { reason } => format!("↩ the answer goes back: {reason}"),
        EventKind::ActorRestarted { actor, reason } => format!("↻ restarting {actor}: {reason}"),
        EventKind::Warning { text } => format!("warning: {text}"),
        _ => return None,
    };
    Some((Tone::Warning, text))
}

/// What goes under an answer: a line for each mark, and one on what the check does and does not show.
pub fn citation_lines(audit: &CitationAudit) -> Vec<(Tone, String)> {
    let (read, all) = (audit.count(Reading::Read), audit.citations.len());
    let meaning = "This shows that a source was read, not that it supports the claim.";
    let total =
        (read > 0).then(|| (Tone::Quiet, format!("Read: {read} of {}. {meaning}", count(all, "cited link"))));
    audit.marks().into_iter().map(|mark| (Tone::Warning, format!("! {mark}"))).chain(total).collect()
}

/// In brackets. A command's verdict is among the notes at its end; any other failure starts with its cause.
pub fn failure_cause(output: &str) -> String {
    let notes = output.lines().rev().take_while(|line| line.starts_with('[') && line.ends_with(']'));
    let notes: Vec<&str> = notes.collect();
    let verdict = notes.iter().find(|line| line.starts_with("[exit code")).or(notes.first());
    let cause =
        verdict.map(|line| line.trim_matches(['[', ']'])).or(output.split(". ").next()).unwrap_or(output);
    format!("({})", one_line(cause, LINE_CHARS).trim_end_matches('.'))
}
