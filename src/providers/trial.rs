//! Runs a short real conversation that tries each thing an agent needs of a model and its server.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::quirks::Quirk;
use super::{Conversation, Failure, ImageInput, Model, Progress};
use crate::messages::text::{count, one_line};
use crate::messages::{CallResult, Content, Image, PromptPrefix, Reply, ReplyPart, ToolSpec, Turn, Usage};

/// The time limit of each call. A model that runs on a CPU may need this long for one short reply.
const STEP_TIME_LIMIT: Duration = Duration::from_secs(300);
const SYSTEM: &str = "You are being tested. Follow each instruction exactly, and answer briefly.";
const ASK_TO_COUNT: &str = "Count from one to ten in words.";
const ASK_FOR_CALLS: &str =
    "Get the weather in Paris and in Tokyo. Call get_weather twice now, once for each city.";
const WEATHER_SCHEMA: &str =
    r#"{"type":"object","properties":{"city":{"type":"string"}},"required":["city"]}"#;
const WEATHER: &str = "It is 17 degrees.";
const ASK_AGAIN: &str = "How many degrees was it? Answer with the number, and call no tool.";
const ASK_COLOUR: &str = "What colour is this image? Answer with one word.";

/// One thing that the trial tested, and its outcome.
pub struct TrialStep {
    pub name: &'static str,
    pub outcome: TrialOutcome,
}

/// The outcome of one step. Each variant has a description for the user.
pub enum TrialOutcome {
    Passed(String),
    /// The server took the request, and the model did not do as it was asked.
    Doubtful(String),
    Failed(Failure),
    Skipped(String),
}

struct Trial<'a> {
    model: &'a Model,
    steps: Vec<TrialStep>,
    usage: Vec<Usage>,
    /// How many pieces the last reply came in.
    pieces: usize,
    /// Whether the server has refused the signatures in some request.
    has_lost_thinking: bool,
}

impl Model {
    /// Makes at most five small calls, with no retries. `red_image` is all red, and comes with its base64.
    pub async fn run_trial(&self, red_image: (Image, String)) -> (Vec<TrialStep>, Vec<Usage>) {
        let mut trial =
            Trial { model: self, steps: Vec::new(), usage: Vec::new(), pieces: 0, has_lost_thinking: false };
        if trial.try_streaming().await {
            trial.try_tools().await;
            trial.try_image(red_image).await;
        }
        (trial.steps, trial.usage)
    }
}

impl Trial<'_> {
    /// Tests a streamed reply. Returns whether the model answers at all.
    async fn try_streaming(&mut self) -> bool {
        let answer = self.ask(&Conversation::single(SYSTEM, ASK_TO_COUNT.to_owned().into())).await;
        let has_answered = answer.is_ok();
        let outcome = match answer {
            Ok(_) if self.pieces > 1 => TrialOutcome::Passed(format!("it came in {} pieces", self.pieces)),
            Ok(_) => TrialOutcome::Doubtful("it came in one piece".to_owned()),
            Err(failure) => TrialOutcome::Failed(failure),
        };
        self.record("streamed reply", outcome);
        has_answered
    }

    async fn try_tools(&mut self) {
        let tool = ToolSpec {
            name: "get_weather".to_owned(),
            description: "Gets the weather in one city.".to_owned(),
            parameters: WEATHER_SCHEMA.to_owned(),
        };
        let mut conversation = Conversation::single(SYSTEM, ASK_FOR_CALLS.to_owned().into());
        conversation.prefix = Arc::new(PromptPrefix {
            system: SYSTEM.to_owned(),
            tools: vec![tool],
            ..PromptPrefix::default()
        });
        let reply = match self.ask(&conversation).await {
            Ok(reply) => reply,
            Err(failure) => return self.record("parallel tool calls", TrialOutcome::Failed(failure)),
        };
        let valid =
            reply.calls.iter().filter(|call| call.flaw.is_none() && call.arguments.contains("city")).count();
        let made = format!("{} of the 2 asked for", count(valid, "valid call"));
        self.record(
            "parallel tool calls",
            if valid == 2 { TrialOutcome::Passed(made) } else { TrialOutcome::Doubtful(made) },
        );

        let has_calls = !reply.calls.is_empty();
        let mut has_thought = carries_thinking(&reply);
        add_reply(&mut conversation, reply);
        if has_calls {
            match self.ask(&conversation).await {
                Ok(reply) => {
                    self.record("tool results", TrialOutcome::Passed("they were accepted".to_owned()));
                    has_thought |= carries_thinking(&reply);
                    add_reply(&mut conversation, reply);
                }
                Err(failure) => return self.record("tool results", TrialOutcome::Failed(failure)),
            }
        } else {
            self.record("tool results", TrialOutcome::Skipped("the model made no call".to_owned()));
        }

        conversation.turns.push(Arc::new(Turn::User(ASK_AGAIN.to_owned().into())));
        let reply = match self.ask(&conversation).await {
            Ok(reply) => reply,
            Err(failure) => return self.record("second turn", TrialOutcome::Failed(failure)),
        };
        let is_left_out = self.has_lost_thinking || self.model.quirks().has(Quirk::NoReasoningContent);
        let thinking = match (has_thought, is_left_out) {
            (false, _) => TrialOutcome::Skipped("the model sent none to send back".to_owned()),
            (true, false) => TrialOutcome::Passed("it was accepted".to_owned()),
            (true, true) => TrialOutcome::Doubtful("the server refused it, so it is left out".to_owned()),
        };
        self.record("thinking sent back", thinking);
        self.record("second turn", check_answer(&reply, if has_calls { "17" } else { "" }));
    }

    async fn try_image(&mut self, (image, base64): (Image, String)) {
        if !self.model.accepts_images(true).await {
            return self.record("image", TrialOutcome::Skipped("the model cannot see images".to_owned()));
        }
        let content = Content { text: ASK_COLOUR.to_owned(), images: vec![image.clone()] };
        let mut conversation = Conversation::single(SYSTEM, content);
        conversation.image_inputs.insert(image, ImageInput::Base64(base64));
        let outcome = match self.ask(&conversation).await {
            Ok(reply) => check_answer(&reply, "red"),
            // Unless the user has said that it can see, this is how a run too would find out that it cannot.
            Err(failure)
                if self.model.config.has_vision.is_none() && failure.is_about_images(self.model.name()) =>
            {
                TrialOutcome::Doubtful(format!("a run would show it no images, since {failure}"))
            }
            Err(failure) => TrialOutcome::Failed(failure),
        };
        self.record("image", outcome);
    }

    async fn ask(&mut self, conversation: &Conversation) -> Result<Reply, Failure> {
        let pieces = AtomicUsize::new(0);
        let observe = |progress: Progress| {
            if let Progress::Text(_) | Progress::Thinking(_) = progress {
                pieces.fetch_add(1, Relaxed);
            }
        };
        let answer = tokio::time::timeout(STEP_TIME_LIMIT, self.model.attempt(conversation, &observe)).await;
        let timed_out =
            || Failure::transient(format!("the model gave no answer in {} s", STEP_TIME_LIMIT.as_secs()));
        match answer.unwrap_or_else(|_| Err(timed_out())) {
            Ok(reply) => {
                self.pieces = pieces.load(Relaxed);
                self.has_lost_thinking |= reply.voids_earlier_echoes;
                self.usage.extend(reply.usage);
                Ok(reply)
            }
            Err(failure) => Err(self.model.explain(failure.redacted(&self.model.shared.secrets)).await),
        }
    }

    fn record(&mut self, name: &'static str, outcome: TrialOutcome) {
        self.steps.push(TrialStep { name, outcome });
    }
}

fn carries_thinking(reply: &Reply) -> bool {
    let is_signed =
        |piece: &ReplyPart| matches!(piece, ReplyPart::Opaque(_) | ReplyPart::Call { mark: Some(_) });
    reply.echo.iter().any(is_signed)
}

fn add_reply(conversation: &mut Conversation, reply: Reply) {
    let results = vec![CallResult { content: WEATHER.to_owned().into(), ok: true }; reply.calls.len()];
    conversation.turns.push(Arc::new(Turn::Assistant { reply, results }));
}

fn check_answer(reply: &Reply, expected: &str) -> TrialOutcome {
    let description = format!("it answered \"{}\"", one_line(&reply.text, 60));
    let text = reply.text.to_lowercase();
    match expected.is_empty() || text.split(|c: char| !c.is_alphanumeric()).any(|word| word == expected) {
        true => TrialOutcome::Passed(description),
        false => TrialOutcome::Doubtful(format!("{description}, and not \"{expected}\"")),
    }
}
