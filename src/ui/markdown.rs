//! Writes events as a Markdown document.

use super::notices::citation_lines;
use super::sanitize;
use crate::messages::text::count;
use crate::messages::{AgentId, CitationAudit, Event, EventKind};

/// Returns the Markdown blocks for one event, each followed by a blank line. Events such as previews and
/// token counts give an empty string.
pub fn markdown(event: &Event) -> String {
    let agent = event.agent.clone().unwrap_or_else(AgentId::orchestrator);
    let blocks = match &event.kind {
        EventKind::Prompt { text, attachments } if agent.is_orchestrator() => {
            let files: String = attachments.iter().map(|name| format!("\n\n*Attached: {name}*")).collect();
            format!("## User\n\n{text}{files}")
        }
        EventKind::Prompt { text, .. } => format!("### Goal of {agent}\n\n{text}"),
        EventKind::Interjection { text, .. } => format!("### Interjection to {agent}\n\n{text}"),
        EventKind::Text { text } => format!("### {agent}\n\n{text}"),
        EventKind::ToolStarted { tool, summary, .. } => {
            format!("**{agent}** calls `{tool}`:\n\n{}", fenced(summary))
        }
        EventKind::ToolFinished { tool, ok, output, .. } => {
            format!(
                "`{tool}` {} for **{agent}**:\n\n{}",
                if *ok { "returned" } else { "failed" },
                fenced(output)
            )
        }
        EventKind::DelegationFinished { sub_agent, status, tool_calls, audit, .. } => {
            format!(
                "*{sub_agent}: {status} after {}.*\n\n{}",
                count(*tool_calls, "tool call"),
                citation_quotes(audit)
            )
        }
        EventKind::ActorRestarted { actor, reason } => format!("*{actor} was restarted: {reason}.*"),
        EventKind::ModelChanged { from, to, reason } => format!("*{to} took over from {from}: {reason}*"),
        EventKind::ImageDescribed { image, model, text } => {
            format!("{model} described {image}:\n\n{}", fenced(text))
        }
        EventKind::Compacted { .. } => format!("*The conversation of {agent} was compacted.*"),
        EventKind::Verified { command, ok, output } => {
            format!(
                "The verification {}:\n\n{}",
                if *ok { "passed" } else { "failed" },
                fenced(&format!("$ {command}\n{output}"))
            )
        }
        EventKind::SentBack { reason } => format!("*That answer went back: {reason}.*"),
        EventKind::ApprovalRequested(request) => {
            format!("*{agent} asked for approval, since {}.*", request.reason)
        }
        EventKind::ApprovalDecided(decision) => {
            (if decision.approved { "*Approved.*" } else { "*Denied.*" }).to_owned()
        }
        EventKind::JobEnded { process_id, end, .. } => format!("*Job {process_id} ended: {end}.*"),
        EventKind::Undone { count, .. } => format!("*The user undid the changes to {count} of the files.*"),
        EventKind::Committed { branch, commit } => {
            format!("*Committed {}.*", super::work::commit_on(commit, branch))
        }
        EventKind::Reminder { text } => format!("### Reminder\n\n{text}"),
        EventKind::Warning { text } => format!("*Warning: {text}.*"),
        EventKind::TurnEnded { status, reason: Some(reason), .. } => {
            format!("*The run ended as {status}: {reason}*")
        }
        EventKind::TurnEnded { audit, .. } if !audit.is_empty() => citation_quotes(audit),
        _ => return String::new(),
    };
    format!("{}\n\n", sanitize(blocks.trim_end()))
}

fn citation_quotes(audit: &CitationAudit) -> String {
    citation_lines(audit).iter().map(|(_, line)| format!("> - {line}\n")).collect()
}

/// Wraps text in a code fence that is longer than any run of backticks inside it.
fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}\n{}\n{fence}", text.trim_end())
}
