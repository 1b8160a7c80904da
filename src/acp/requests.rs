//! Puts what waits in a session's inbox to the editor, and stores the user's answers.
//!
//! The inbox is the only record. A request that is answered elsewhere, as in a chat, is withdrawn from the editor.

use std::collections::HashMap;

use agent_client_protocol::v1::schema::{
    self as acp, ElicitationAction, ElicitationContentValue, PermissionOptionKind,
};
use tokio::task::{AbortHandle, JoinSet};

use super::editor::{Editor, Result};
use super::tool_calls;
use crate::messages::text::one_line;
use crate::messages::{CallId, InboxItem, InboxKind};
use crate::report::escape_markdown;
use crate::service::InboxAnswer;

const ALLOW: &str = "allow";
const ALWAYS: &str = "always";
const DENY: &str = "deny";
/// The name of the one field in a question's form.
const FIELD: &str = "answer";

/// What the user has done with a request.
pub enum Reply {
    Answered(InboxAnswer),
    /// They have closed a question without an answer.
    Dismissed(CallId),
    /// They have stopped the turn.
    Cancelled,
}

#[derive(Default)]
pub struct OpenRequests {
    /// The requests that the editor has been sent, by their ids in the inbox. A question that was sent as text has no
    /// task.
    sent: HashMap<String, Option<AbortHandle>>,
    replies: JoinSet<(String, Result<Reply>)>,
}

impl OpenRequests {
    /// Sends the items that are new, and withdraws the requests that are not among them. Returns the new questions that
    /// the editor has no form for, as Markdown. Those end a prompt, so they wait until `is_asked` says that the editor
    /// has been shown their call.
    pub fn update(
        &mut self,
        editor: &Editor,
        items: Vec<InboxItem>,
        is_asked: impl Fn(&CallId) -> bool,
    ) -> Vec<String> {
        let closed = self.sent.extract_if(|id, _| items.iter().all(|item| item.id != *id));
        closed.filter_map(|(_, task)| task).for_each(|task| task.abort());
        let mut questions = Vec::new();
        for item in items {
            if self.sent.contains_key(&item.id) {
                continue;
            }
            let id = item.id.clone();
            let task = match &item.kind {
                InboxKind::Question { .. } if !editor.shows_forms() && !is_asked(&item.call) => continue,
                InboxKind::Question { choices, .. } if !editor.shows_forms() => {
                    questions.push(as_markdown(&item.text, choices));
                    None
                }
                _ => {
                    let editor = editor.clone();
                    Some(self.replies.spawn(async move { (item.id.clone(), ask(&editor, item).await) }))
                }
            };
            self.sent.insert(id, task);
        }
        questions
    }

    /// Returns whether a question that was sent as text is open, so that the next prompt is its answer.
    pub fn has_text_question(&self) -> bool {
        self.sent.values().any(Option::is_none)
    }

    /// Withdraws the requests of a turn that is being stopped. A late reply to one must not stop the next turn.
    pub fn ignore_replies(&mut self) {
        self.replies = JoinSet::new();
        self.sent.retain(|_, task| task.is_some());
    }

    /// Resolves with the id of a request and its reply. Dropping the future loses nothing.
    pub async fn next_reply(&mut self) -> (String, Result<Reply>) {
        loop {
            match self.replies.join_next().await {
                Some(Ok(reply)) => return reply,
                Some(Err(_withdrawn)) => {}
                None => std::future::pending().await,
            }
        }
    }
}

async fn ask(editor: &Editor, item: InboxItem) -> Result<Reply> {
    match &item.kind {
        InboxKind::Approval { tool, reason, always_allows } => {
            ask_permission(editor, &item, tool, reason, always_allows).await
        }
        InboxKind::Question { choices, multi_select } => {
            ask_question(editor, &item, choices, *multi_select).await
        }
    }
}

async fn ask_permission(
    editor: &Editor,
    item: &InboxItem,
    tool: &str,
    reason: &str,
    always_allows: &[String],
) -> Result<Reply> {
    let mut options = vec![acp::PermissionOption::new(ALLOW, "Allow", PermissionOptionKind::AllowOnce)];
    if !always_allows.is_empty() {
        let name = format!("Always allow {} in this project", one_line(&always_allows.join(", "), 200));
        options.push(acp::PermissionOption::new(ALWAYS, name, PermissionOptionKind::AllowAlways));
    }
    options.push(acp::PermissionOption::new(DENY, "Deny", PermissionOptionKind::RejectOnce));
    let why = format!("This needs your approval, since {}.", escape_markdown(reason));
    let call = acp::ToolCallUpdateFields::new()
        .title(tool_calls::title(&item.agent, tool, item.text.lines().next().unwrap_or_default()))
        .kind(tool_calls::kind_of(tool))
        .status(acp::ToolCallStatus::Pending)
        .content(vec![why.into(), tool_calls::literal(&item.text)]);
    let call = acp::ToolCallUpdate::new(item.call.to_string(), call);
    let request = acp::RequestPermissionRequest::new(editor.session.clone(), call, options);
    let acp::RequestPermissionOutcome::Selected(selected) =
        editor.connection.send_request(request).block_task().await?.outcome
    else {
        return Ok(Reply::Cancelled);
    };
    let note = String::new();
    Ok(Reply::Answered(match &*selected.option_id.0 {
        ALLOW => InboxAnswer::Approve { always: false, note },
        ALWAYS => InboxAnswer::Approve { always: true, note },
        _ => InboxAnswer::Deny { note },
    }))
}

async fn ask_question(
    editor: &Editor,
    item: &InboxItem,
    choices: &[String],
    is_multiple: bool,
) -> Result<Reply> {
    let form = acp::ElicitationSchema::new();
    let form = match (choices, is_multiple) {
        ([], _) => form.property(FIELD, acp::StringPropertySchema::new().title("Answer"), true),
        (_, true) => {
            form.property(FIELD, acp::MultiSelectPropertySchema::new(choices.to_vec()).title("Answer"), true)
        }
        (_, false) => form.property(
            FIELD,
            acp::StringPropertySchema::new().title("Answer").enum_values(choices.to_vec()),
            true,
        ),
    };
    let mode = acp::ElicitationFormMode::new(acp::ElicitationSessionScope::new(editor.session.clone()), form);
    let request = acp::CreateElicitationRequest::new(mode, &item.text);
    let value = match editor.connection.send_request(request).block_task().await?.action {
        ElicitationAction::Accept(accepted) => accepted.content.and_then(|mut fields| fields.remove(FIELD)),
        _ => None,
    };
    let answer = match value {
        Some(ElicitationContentValue::String(text)) => text,
        Some(ElicitationContentValue::StringArray(picked)) => picked.join("; "),
        _ => String::new(),
    };
    Ok(if answer.trim().is_empty() {
        Reply::Dismissed(item.call.clone())
    } else {
        Reply::Answered(InboxAnswer::Text(answer))
    })
}

fn as_markdown(question: &str, choices: &[String]) -> String {
    let choices =
        choices.iter().zip(1..).map(|(choice, number)| format!("\n{number}. {}", escape_markdown(choice)));
    format!("{}\n{}", escape_markdown(question), String::from_iter(choices)).trim_end().to_owned()
}
