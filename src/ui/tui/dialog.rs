//! A dialog waits for the user's answer to an agent's question, a request for approval, or a confirmation.
//!
//! Only Enter answers a dialog, so no key that was meant for a message can approve anything.

use super::block::{Block, diff_line_color};
use super::pane::Pane;
use super::protocol::{Confirmation, Draft, UiRequest};
use super::text::{ColorRole, Row};
use crate::messages::{AgentId, ApprovalRequest, CallId, Decision};

/// The answer that each choice of an approval or a confirmation stands for, in order.
const ANSWERS: [&str; 3] = ["yes", "no", "always"];

/// A question on the screen, with its choices and what the user has picked so far.
pub struct Dialog {
    pub subject: Subject,
    pub title: String,
    pub body: Pane,
    pub choices: Vec<String>,
    /// The index of the highlighted choice.
    pub picked: Option<usize>,
    /// Which choices are ticked. Only a question that takes several choices has this.
    pub ticks: Option<Vec<bool>>,
    /// Whether the dialog has been drawn while the input was empty. Until then, text in the input was begun
    /// before the dialog appeared, and is not an answer to it.
    pub is_seen: bool,
}

/// What a dialog asks about.
pub enum Subject {
    Question(CallId),
    Approval(AgentId, CallId),
    /// The host asks whether to carry out this request.
    Confirmation(UiRequest),
}

/// What the user's answer to a dialog amounts to.
pub enum Reply {
    /// The answer is sent to the host as this request.
    Request(UiRequest),
    /// The user declined the confirmation.
    Declined,
    /// The typed text does not answer the confirmation, and is handled as an ordinary message.
    NotAnAnswer,
}

impl Dialog {
    pub fn question(call: &CallId, question: &str, choices: &[String], takes_several: bool) -> Self {
        Self {
            picked: (!choices.is_empty()).then_some(0),
            ticks: takes_several.then(|| vec![false; choices.len()]),
            choices: choices.to_vec(),
            ..Self::new(Subject::Question(call.clone()), "Question", lines(question, |_| ColorRole::Plain))
        }
    }

    pub fn approval(agent: &AgentId, request: &ApprovalRequest) -> Self {
        let ApprovalRequest { call, tool, action, reason, .. } = request;
        let color = if matches!(tool.as_str(), "write_file" | "patch" | "apply_patch") {
            diff_line_color
        } else {
            |_: &str| ColorRole::Accent
        };
        let reason = format!("{agent} asks, since {reason}:");
        let body = lines(&reason, |_| ColorRole::Plain).chain(lines(action.trim(), color));
        let mut choices = vec!["Yes, do it".to_owned(), "No".to_owned()];
        if request.offers_always() {
            choices.push("Always, in this project".to_owned());
        }
        Self {
            choices,
            ..Self::new(Subject::Approval(agent.clone(), call.clone()), &format!("Approve {tool}?"), body)
        }
    }

    pub fn confirmation(Confirmation { question, details, yes }: Confirmation) -> Self {
        Self {
            picked: matches!(yes, UiRequest::Resume(_)).then_some(0),
            choices: vec!["Yes".to_owned(), "No".to_owned()],
            ..Self::new(Subject::Confirmation(yes), &question, lines(&details, |_| ColorRole::Plain))
        }
    }

    fn new(subject: Subject, title: &str, body: impl Iterator<Item = Block>) -> Self {
        let title = title.to_owned();
        let body = Pane::of(body);
        Self { subject, title, body, choices: Vec::new(), picked: None, ticks: None, is_seen: false }
    }

    pub fn is_about(&self, call: &CallId) -> bool {
        matches!(&self.subject, Subject::Question(own) | Subject::Approval(_, own) if own == call)
    }

    /// Returns the hint that the empty input shows while this dialog is open.
    pub fn placeholder(&self) -> &'static str {
        match self.subject {
            Subject::Question(_) if self.choices.is_empty() => "Type your answer",
            Subject::Question(_) => "Choose, or type your own answer",
            Subject::Approval(..) if self.choices.len() > 2 => "y, n, always, or say what to do instead",
            Subject::Approval(..) => "y, n, or say what to do instead",
            Subject::Confirmation(_) => "y or n",
        }
    }

    /// Highlights the next or the previous choice.
    pub fn pick(&mut self, is_forward: bool) {
        self.picked = (!self.choices.is_empty()).then(|| match self.picked {
            None if is_forward => 0,
            picked => super::cycle_index(picked.unwrap_or(0), is_forward, self.choices.len()),
        });
    }

    /// Ticks or unticks the highlighted choice.
    pub fn toggle_tick(&mut self) {
        if let Some(tick) =
            self.ticks.as_mut().zip(self.picked).and_then(|(ticks, picked)| ticks.get_mut(picked))
        {
            *tick = !*tick;
        }
    }

    /// Returns the reply that the typed text gives or, if nothing was typed, that the picked choice gives.
    /// Returns `None` if nothing is picked either.
    pub fn reply(&self, typed: &str) -> Option<Reply> {
        let yes_or_no = match typed.trim() {
            "" => self.picked.and_then(|picked| ANSWERS.get(picked).copied()).or(self.picked.map(|_| "no")),
            "1" => Some("yes"),
            "2" => Some("no"),
            "3" if self.choices.len() > 2 => Some("always"),
            words => Some(words),
        };
        Some(match &self.subject {
            Subject::Question(_) => {
                let text = if typed.trim().is_empty() { self.chosen()? } else { typed.to_owned() };
                Reply::Request(UiRequest::Send(
                    AgentId::orchestrator(),
                    Draft { text, attachments: Vec::new() },
                ))
            }
            Subject::Approval(agent, call) => {
                Reply::Request(UiRequest::Decide(agent.clone(), Decision::typed(call.clone(), yes_or_no?)))
            }
            Subject::Confirmation(request) => match yes_or_no?.to_lowercase().as_str() {
                "y" | "yes" => Reply::Request(request.clone()),
                "n" | "no" => Reply::Declined,
                _ => Reply::NotAnAnswer,
            },
        })
    }

    /// Returns the ticked choices as one text or, if none is ticked, the highlighted choice.
    fn chosen(&self) -> Option<String> {
        let ticked =
            self.choices.iter().zip(self.ticks.iter().flatten()).filter(|(_, is_ticked)| **is_ticked);
        let ticked: Vec<&str> = ticked.map(|(choice, _)| choice.as_str()).collect();
        if ticked.is_empty() { self.choices.get(self.picked?).cloned() } else { Some(ticked.join("; ")) }
    }
}

fn lines(text: &str, color: fn(&str) -> ColorRole) -> impl Iterator<Item = Block> {
    text.lines().map(move |line| Block::Item(Row::default(), Row::of(color(line), line)))
}
