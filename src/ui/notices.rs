//! The wording of retries, warnings and other notices, which is the same in every front end.

use std::time::Duration;

use super::{Tone, duration};
use crate::messages::text::{count, one_line};
use crate::messages::{
    CitationAudit, CitationStatus, CompactionMethod, EventKind, HookDecision, MemoryChange,
};

/// The length to which a one-line summary is cut.
pub const LINE_CHARS: usize = 120;
/// A call's duration is shown only if it is at least this long.
pub const MIN_DURATION_SHOWN: Duration = Duration::from_secs(1);

/// Returns the tone and the text of the notice for an event. Returns `None` for the events that each front
/// end shows in its own way.
pub fn notice(event: &EventKind) -> Option<(Tone, String)> {
    let text = match event {
        EventKind::Reminder { text } => {
            return Some((Tone::Quiet, format!("reminder {}", one_line(text, 3 * LINE_CHARS))));
        }
        EventKind::Retrying { attempt, max_attempts, delay_ms, until, reason } => {
            let wait = Duration::from_millis(*delay_ms);
            let until = if wait >= MIN_DURATION_SHOWN {
                format!(", waiting until {}", until.clock())
            } else {
                String::new()
            };
            format!("↻ {reason}; attempt {attempt} of {max_attempts} in {}{until}", duration(wait))
        }
        EventKind::ModelChanged { from, to, reason } => {
            format!("↻ falling back from {from} to {to}: {reason}")
        }
        EventKind::Compacted { method, tokens_before, tokens_after } => {
            let how = match method {
                CompactionMethod::Snip => "long output snipped",
                CompactionMethod::Summary => "earlier steps summarised",
                CompactionMethod::Excerpt => "earlier steps cut to an excerpt",
            };
            return Some((
                Tone::Quiet,
                format!("≡ compacted from about {tokens_before} to {tokens_after} tokens: {how}"),
            ));
        }
        EventKind::MemoryChanged(MemoryChange { id, scope, text, forgotten }) => {
            let line = match forgotten {
                true => format!("removed from the {} memory: {text}", scope.name()),
                false => format!(
                    "added to the {} memory: {text} (`hakase memory forget {id}` removes it)",
                    scope.name()
                ),
            };
            return Some((Tone::Name, line));
        }
        EventKind::HookFinished { event, origin, decision, reason, message, failure } => {
            let news = match (failure, decision) {
                (Some(failure), _) => format!("{failure}. {message}"),
                (None, Some(HookDecision::Block)) if event.is_stop() => {
                    format!("asks for more: {reason} {message}")
                }
                (None, Some(HookDecision::Block)) => format!("objects: {reason} {message}"),
                (None, _) if message.is_empty() => return None,
                (None, _) => {
                    return Some((Tone::Plain, format!("hook: {}", one_line(message, 10 * LINE_CHARS))));
                }
            };
            format!("the {event} hook at {origin} {}", one_line(&news, 3 * LINE_CHARS))
        }
        EventKind::SentBack { reason } => format!("↩ the answer goes back: {reason}"),
        EventKind::ActorRestarted { actor, reason } => format!("↻ restarting {actor}: {reason}"),
        EventKind::Warning { text } => format!("warning: {text}"),
        _ => return None,
    };
    Some((Tone::Warning, text))
}

/// Returns the lines that go under an answer: one for each problem that the citation check found, and one
/// that says what the check does and does not show.
pub fn citation_lines(audit: &CitationAudit) -> Vec<(Tone, String)> {
    let read = audit.count(CitationStatus::Read);
    let all = audit.citations.len();
    let meaning = "This shows that a source was read, not that it supports the claim.";
    let total =
        (read > 0).then(|| (Tone::Quiet, format!("Read: {read} of {}. {meaning}", count(all, "cited link"))));
    let earlier = audit.citations.iter().filter_map(|citation| {
        Some((Tone::Quiet, format!("{}: {}", citation.url, citation.earlier.as_ref()?)))
    });
    audit
        .warnings()
        .into_iter()
        .map(|mark| (Tone::Warning, format!("! {mark}")))
        .chain(earlier)
        .chain(total)
        .collect()
}

/// Returns the cause of a failed call. A command's exit status is among the bracketed notes
/// at the end of its output. The output of any other failure starts with its cause.
pub fn failure_cause(output: &str) -> String {
    let notes = output.lines().rev().take_while(|line| line.starts_with('[') && line.ends_with(']'));
    let notes: Vec<&str> = notes.collect();
    let status_note = notes.iter().find(|line| line.starts_with("[exit code")).or(notes.first());
    let cause =
        status_note.map(|line| line.trim_matches(['[', ']'])).or(output.split(". ").next()).unwrap_or(output);
    one_line(cause, LINE_CHARS).trim_end_matches('.').to_owned()
}
