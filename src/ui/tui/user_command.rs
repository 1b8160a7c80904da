//! Shows a command that the user has typed after a `!`, and attaches its output to the next message.

use super::app::App;
use super::block::Block;
use super::call::{Call, CallState};
use super::protocol::{DraftAttachment, UiRequest};

/// The outputs of this many of the latest commands stay attached to the draft.
const MAX_ATTACHED: usize = 3;

impl App {
    pub(super) fn run_user_command(&mut self, line: &str) {
        if self.user_command.is_some() {
            return self.show_error("your last command is still running; ctrl+c ends it".to_owned());
        }
        self.composer.take_text();
        let call = Call {
            name: "system_exec".to_owned(),
            summary: line.to_owned(),
            began: self.now,
            is_users: true,
            ..Call::default()
        };
        let chat = &mut self.session_view.agents[0].chat;
        self.user_command = Some(chat.push(Block::Call(call.into())));
        chat.follow();
        self.request(UiRequest::RunCommand(line.to_owned()));
    }

    /// Shows the command's output so far. `ok` is set once it has ended.
    pub(super) fn update_user_command(&mut self, output: String, ok: Option<bool>) {
        let block = self.user_command.and_then(|index| self.session_view.agents[0].chat.edit(index));
        let Some(Block::Call(call)) = block else { return };
        call.output = output;
        let Some(ok) = ok else { return };
        call.state = if ok { CallState::Succeeded } else { CallState::Failed };
        call.time = self.now.since(call.began);
        self.user_command = None;

        let attachments = &mut self.composer.draft.attachments;
        attachments
            .push(DraftAttachment::Output { command: call.summary.clone(), text: call.output.clone() });
        let is_output = |attachment: &DraftAttachment| matches!(attachment, DraftAttachment::Output { .. });
        if attachments.iter().filter(|attachment| is_output(attachment)).count() > MAX_ATTACHED
            && let Some(oldest) = attachments.iter().position(is_output)
        {
            attachments.remove(oldest);
        }
    }
}
