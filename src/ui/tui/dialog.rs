//! What waits for the user: a question, a request for approval, or an offer.
//!
//! Only Enter answers one. So no key that was meant for a message can approve anything.

use super::block::{Block, change_ink};
use super::pane::Pane;
use super::protocol::{Confirmation, Draft, UiRequest};
use super::text::{ColorRole, Row};
use crate::messages::{AgentId, ApprovalRequest, CallId, Decision};

/// What the choices of an approval or an offer stand for.
const ANSWERS: [&str; 3] = ["yes", "no", "always"];

pub struct Dialog {
    pub subject: Subject,
    pub title: String,
    pub body: Pane,
    pub choices: Vec<String>,
    pub picked: Option<usize>,
    /// For a question that takes several choices.
    pub ticks: Option<Vec<bool>>,
    /// It has been drawn, with nothing typed before it.
    pub is_seen: bool,
}

pub enum Subject {
    Question(CallId),
    Approval(AgentId, CallId),
    Offer(UiRequest),
}

pub enum Reply {
    Wish(UiRequest),
    /// The offer is turned down.
    No,
    /// What was typed is no answer to the offer, and goes its usual way.
    Beside,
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
        let color = if matches!(tool.as_str(), "write_file" | "patch") {
            change_ink
        } else {
            |_: &str| ColorRole::Accent
        };
        let reason = format!("{agent} asks, since {reason}:");
        let body = lines(&reason, |_| ColorRole::Plain).chain(lines(action.trim(), color));
        let mut choices = vec!["Yes, do it".to_owned(), "No".to_owned()];
        choices.extend(request.offers_always().then(|| "Always, in this project".to_owned()));
        Self {
            choices,
            ..Self::new(Subject::Approval(agent.clone(), call.clone()), &format!("Approve {tool}?"), body)
        }
    }

    pub fn offer(Confirmation { question, details, yes }: Confirmation) -> Self {
        Self {
            picked: matches!(yes, UiRequest::Resume(_)).then_some(0),
            choices: vec!["Yes".to_owned(), "No".to_owned()],
            ..Self::new(Subject::Offer(yes), &question, lines(&details, |_| ColorRole::Plain))
        }
    }

    fn new(subject: Subject, title: &str, body: impl Iterator<Item = Block>) -> Self {
        let (title, body) = (title.to_owned(), Pane::of(body));
        Self { subject, title, body, choices: Vec::new(), picked: None, ticks: None, is_seen: false }
    }

    pub fn is_about(&self, call: &CallId) -> bool {
        matches!(&self.subject, Subject::Question(own) | Subject::Approval(_, own) if own == call)
    }

    pub fn placeholder(&self) -> &'static str {
        match self.subject {
            Subject::Question(_) if self.choices.is_empty() => "Type your answer",
            Subject::Question(_) => "Choose, or type your own answer",
            Subject::Approval(..) if self.choices.len() > 2 => "y, n, always, or say what to do instead",
            Subject::Approval(..) => "y, n, or say what to do instead",
            Subject::Offer(_) => "y or n",
        }
    }

    pub fn pick(&mut self, is_forward: bool) {
        self.picked = (!self.choices.is_empty()).then(|| match self.picked {
            None if is_forward => 0,
            picked => super::step(picked.unwrap_or(0), is_forward, self.choices.len()),
        });
    }

    pub fn tick(&mut self) {
        if let Some(tick) =
            self.ticks.as_mut().zip(self.picked).and_then(|(ticks, picked)| ticks.get_mut(picked))
        {
            *tick ^= true;
        }
    }

    /// To what was typed or, if nothing was, to what is picked. `None` if that is nothing too.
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
                Reply::Wish(UiRequest::Send(AgentId::orchestrator(), Draft { text, chips: Vec::new() }))
            }
            Subject::Approval(agent, call) => {
                Reply::Wish(UiRequest::Decide(agent.clone(), Decision::typed(call.clone(), yes_or_no?)))
            }
            Subject::Offer(wish) => match yes_or_no?.to_lowercase().as_str() {
                "y" | "yes" => Reply::Wish(wish.clone()),
                "n" | "no" => Reply::No,
                _ => Reply::Beside,
            },
        })
    }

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
