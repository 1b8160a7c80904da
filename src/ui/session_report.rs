//! Words a session's report, as text for a terminal and as Markdown.

use std::time::Duration;

use super::work::{change_verb, line_counts};
use super::{Palette, Tone};
use crate::messages::text::{duration, one_line};
use crate::messages::{ReportedWork, SessionReport};

/// A section shows this many lines, the latest ones. The JSON has all.
const MAX_LINES: usize = 40;
const MAX_LINE_CHARS: usize = 200;

/// One fact. `subject` comes from a user, a model or a page, and `remark` is our own words about it.
struct Line {
    tone: Tone,
    subject: String,
    remark: String,
}

pub fn as_text(report: &SessionReport, palette: Palette) -> String {
    let title = format!("{}: {}", report.session, report.title);
    let mut lines = vec![palette.paint(Tone::Name, &title), palette.paint(Tone::Plain, &headline(report))];
    for (heading, facts) in sections(&report.work) {
        lines.push(format!("\n{}", palette.paint(Tone::Name, &heading)));
        for Line { tone, subject, remark } in facts {
            let line =
                format!("  {}  {}", palette.paint(Tone::Plain, &subject), palette.paint(tone, &remark));
            lines.push(line.trim_end().to_owned());
        }
    }
    lines.join("\n")
}

pub fn as_markdown(report: &SessionReport) -> String {
    let mut lines = vec![format!("## {}\n\n{}", code_span(&report.title), headline(report))];
    for (heading, facts) in sections(&report.work) {
        lines.push(format!("\n### {heading}\n"));
        let item =
            |line: &Line| format!("- {} {}", code_span(&line.subject), line.remark).trim_end().to_owned();
        lines.extend(facts.iter().map(item));
    }
    lines.join("\n")
}

fn headline(report: &SessionReport) -> String {
    let time = duration(Duration::from_millis(report.duration_ms));
    let cost = report.cost.summary().map(|cost| format!("; {cost}")).unwrap_or_default();
    let work = &report.work;
    let changes = match (work.files.is_empty(), work.checks.is_empty()) {
        (true, _) => "; no file was changed",
        (false, true) => "; no check was run",
        (false, false) => "",
    };
    let branch = work.branch.as_ref().map(|branch| format!(" on the branch {branch}")).unwrap_or_default();
    format!("{} after {time}{branch}{changes}{cost}", report.status)
}

/// Returns the sections that have any lines. What needs the reader's attention comes first.
fn sections(work: &ReportedWork) -> Vec<(String, Vec<Line>)> {
    let line = |tone, subject: &str, remark: &str| Line {
        tone,
        subject: one_line(subject, MAX_LINE_CHARS),
        remark: remark.to_owned(),
    };
    let warnings = work.reason.iter().chain(&work.caveats).map(|text| line(Tone::Warning, text, ""));
    let unmerged = work
        .unmerged_branches
        .iter()
        .map(|branch| line(Tone::Warning, branch, "has a sub-agent's work, and was not merged"));
    let unknown = work
        .unknown_effects
        .iter()
        .map(|call| line(Tone::Warning, &format!("{} {}", call.tool, call.summary), "was cut off"));
    let files = work.files.iter().map(|file| {
        let counts: String =
            line_counts(file.extent).into_iter().map(|(_, text)| format!(" {}", text.trim())).collect();
        line(Tone::Quiet, &file.path, &format!("{}{counts}", change_verb(file.extent.kind).to_lowercase()))
    });
    let checks = work.checks.iter().map(|check| {
        line(
            if check.ok && check.after_last_edit { Tone::Good } else { Tone::Warning },
            &check.command,
            check.verdict(),
        )
    });
    let approvals = work.approvals.iter().map(|approval| match approval.approved {
        Some(true) => line(Tone::Good, &approval.action, "approved"),
        Some(false) => line(Tone::Warning, &approval.action, "denied"),
        None => line(Tone::Warning, &approval.action, "not answered"),
    });
    let commands = work.commands.iter().map(|command| match command.ok {
        Some(true) => line(Tone::Quiet, &command.command, ""),
        Some(false) => line(Tone::Warning, &command.command, "failed"),
        None => line(Tone::Warning, &command.command, "did not finish"),
    });
    let sources = work.sources.iter().map(|source| {
        line(Tone::Warning, &source.url, if source.failure.is_some() { "could not be read" } else { "" })
    });
    let all: [(&str, Vec<Line>); 7] = [
        ("Warnings", warnings.chain(unmerged).collect()),
        ("Unknown effects", unknown.collect()),
        ("Files", files.collect()),
        ("Checks", checks.collect()),
        ("Approvals", approvals.collect()),
        ("Commands", commands.collect()),
        ("Sources", sources.collect()),
    ];
    let shorten = |(heading, mut lines): (&str, Vec<Line>)| match lines.len() {
        0 => None,
        1..=MAX_LINES => Some((heading.to_owned(), lines)),
        number => Some((
            format!("{heading} (the last {MAX_LINES} of {number})"),
            lines.split_off(number - MAX_LINES),
        )),
    };
    all.into_iter().filter_map(shorten).collect()
}

/// Returns one line as inline code, in which no link, mention or markup takes effect.
fn code_span(text: &str) -> String {
    let longest_run = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    let padding = if longest_run > 0 { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}
