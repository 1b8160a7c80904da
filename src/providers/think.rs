//! Keeps a model's thinking apart from its text, also where the server leaves `<think>` tags in the content.

use super::{Observer, Progress};

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

/// A state machine that sorts streamed content into text and thinking.
#[derive(Default)]
pub struct Splitter {
    state: State,
    /// Content that may be the start of a tag.
    pending: String,
    text: String,
    thinking: String,
}

/// The position relative to the tags. A tag counts only at the very start, so an answer that mentions one
/// stays whole.
#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Start,
    InTags,
    AfterTags,
    InText,
}

impl Splitter {
    pub fn push_thinking(&mut self, piece: &str, observe: Observer) {
        if !piece.is_empty() {
            self.thinking.push_str(piece);
            observe(Progress::Thinking(piece));
        }
    }

    pub fn push_content(&mut self, piece: &str, observe: Observer) {
        let content = std::mem::take(&mut self.pending) + piece;
        match self.state {
            State::Start => match content.trim_start().strip_prefix(OPEN) {
                Some(rest) => self.transition(State::InTags, rest, observe),
                None if OPEN.starts_with(content.trim_start()) => self.pending = content,
                None if self.thinking.is_empty() => self.transition(State::InText, &content, observe),
                None => self.transition(State::AfterTags, &content, observe),
            },
            State::InTags => match content.split_once(CLOSE) {
                Some((thought, rest)) => {
                    self.push_thinking(thought, observe);
                    self.transition(State::AfterTags, rest, observe);
                }
                None => {
                    let tag = content.rfind('<').filter(|&at| CLOSE.starts_with(content.split_at(at).1));
                    let (thought, possible_tag) = content.split_at(tag.unwrap_or(content.len()));
                    self.push_thinking(thought, observe);
                    possible_tag.clone_into(&mut self.pending);
                }
            },
            State::AfterTags if content.trim().is_empty() => {}
            State::AfterTags => self.transition(State::InText, content.trim_start(), observe),
            State::InText if content.is_empty() => {}
            State::InText => {
                self.text.push_str(&content);
                observe(Progress::Text(&content));
            }
        }
    }

    /// Returns the text and the thinking, in that order.
    pub fn finish(mut self) -> (String, String) {
        if self.state == State::InTags {
            self.thinking.push_str(&self.pending);
        } else {
            self.text.push_str(&self.pending);
        }
        // Some chat templates put the opening tag in the prompt, so only the closing one comes back.
        if self.thinking.is_empty()
            && let Some((thought, text)) = self.text.split_once(CLOSE)
            && !thought.contains(OPEN)
            && !thought.contains("```")
            && !thought.ends_with([' ', '`', '"', '\''])
        {
            return (text.trim_start().to_owned(), thought.trim().to_owned());
        }
        (self.text, self.thinking.trim().to_owned())
    }

    fn transition(&mut self, state: State, rest: &str, observe: Observer) {
        self.state = state;
        self.push_content(rest, observe);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_are_found_wherever_the_content_is_split() {
        let cases = [
            ("\n<think>a < b</think>\n\nyes", "yes", "a < b"),
            ("so yes\n</think>\n\nyes", "yes", "so yes"),
            ("<think>never ends</", "", "never ends</"),
            ("<table>", "<table>", ""),
            ("<thi", "<thi", ""),
            ("Use <think>x</think> tags", "Use <think>x</think> tags", ""),
            ("End it with `</think>`.", "End it with `</think>`.", ""),
        ];
        for (content, text, thinking) in cases {
            for at in 0..=content.len() {
                let mut splitter = Splitter::default();
                let (first, second) = content.split_at(at);
                splitter.push_content(first, &|_| {});
                splitter.push_content(second, &|_| {});
                assert_eq!(splitter.finish(), (text.to_owned(), thinking.to_owned()), "{content:?} at {at}");
            }
        }
    }
}
