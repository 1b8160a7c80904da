//! What the scripted model answers.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::Request;
use super::wires::event;

#[derive(Clone)]
pub enum Answer {
    Reply {
        thinking: String,
        text: String,
        calls: Vec<(String, String)>,
        is_cut_off: bool,
    },
    /// A reply whose last event is replaced by these bytes.
    Broken(Box<Answer>, String),
    /// A reply sent in pieces that end at arbitrary bytes, chosen by this seed.
    Shredded(Box<Answer>, u64),
    Http(u16, Vec<(&'static str, String)>, Vec<u8>),
    /// The response headers, and then nothing.
    Mute,
    /// Comments and pings, for ever.
    KeepAlives,
    /// This many pieces of text, a tenth of a second apart.
    Drip(usize),
}

fn reply(thinking: &str, text: &str, calls: Vec<(String, String)>, is_cut_off: bool) -> Answer {
    Answer::Reply { thinking: thinking.into(), text: text.into(), calls, is_cut_off }
}

pub fn say(text: &str) -> Answer {
    reply("", text, vec![], false)
}

/// Text that the output limit ends.
pub fn cut_off(text: &str) -> Answer {
    reply("", text, vec![], true)
}

/// The same answer, after thinking that the server signs.
pub fn thoughtful(answer: Answer) -> Answer {
    together([reply("Let me see. 世界", "", vec![], false), answer])
}

pub fn call(tool: &str, arguments: Value) -> Answer {
    raw_call(tool, &arguments.to_string())
}

pub fn raw_call(tool: &str, arguments: &str) -> Answer {
    reply("", "", vec![(tool.into(), arguments.into())], false)
}

pub fn exec(command: &str) -> Answer {
    call("system_exec", json!({"command": command}))
}

pub fn delegate(goal: &str) -> Answer {
    call("delegate_task", json!({"goal": goal}))
}

pub fn together(answers: impl IntoIterator<Item = Answer>) -> Answer {
    let (mut all_thinking, mut all_text, mut all_calls, mut is_any_cut_off) =
        (String::new(), String::new(), vec![], false);
    for answer in answers {
        let Answer::Reply { thinking, text, calls, is_cut_off } = answer else {
            panic!("only replies can be joined")
        };
        all_thinking += &thinking;
        all_text += &text;
        all_calls.extend(calls);
        is_any_cut_off |= is_cut_off;
    }
    reply(&all_thinking, &all_text, all_calls, is_any_cut_off)
}

pub fn http(status: u16, body: impl ToString) -> Answer {
    Answer::Http(status, vec![], body.to_string().into_bytes())
}

pub fn refusal(status: u16, message: &str) -> Answer {
    http(status, json!({"error": {"message": message}}))
}

/// Exactly these events.
pub fn stream(events: impl IntoIterator<Item = Value>) -> Answer {
    http(200, events.into_iter().map(event).collect::<String>())
}

impl Answer {
    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        let Self::Http(_, headers, _) = &mut self else { panic!("only a plain answer has headers") };
        headers.push((name, value.to_string()));
        self
    }
}

/// These answers in order, and then "DONE". Keyed on the conversation, so it survives restarts.
pub fn steps<const N: usize>(answers: [Answer; N]) -> impl Fn(&Request) -> Answer + Send + Sync {
    move |request| answers.get(request.step).cloned().unwrap_or_else(|| say("DONE"))
}

/// These answers to successive requests, whatever they hold, and then "DONE".
pub fn in_turn<const N: usize>(answers: [Answer; N]) -> impl Fn(&Request) -> Answer + Send + Sync {
    let next = AtomicUsize::new(0);
    move |_| answers.get(next.fetch_add(1, Ordering::SeqCst)).cloned().unwrap_or_else(|| say("DONE"))
}

/// One script for the orchestrator, and one for its sub-agents.
pub fn team(
    boss: impl Fn(&Request) -> Answer + Send + Sync,
    member: impl Fn(&Request) -> Answer + Send + Sync,
) -> impl Fn(&Request) -> Answer + Send + Sync {
    move |request| if request.is_sub_agent() { member(request) } else { boss(request) }
}

pub fn load(skill: &str, arguments: &str) -> Answer {
    call("load_markdown_skill", json!({"name": skill, "arguments": arguments}))
}

/// The text of a skill. `more` are further lines of its front matter.
pub fn skill(name: &str, more: &str, body: &str) -> String {
    format!("---\nname: {name}\ndescription: About {name}\n{more}---\n{body}\n")
}
