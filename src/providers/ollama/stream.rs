//! Reads the lines of a reply from `/api/chat`. Each is a JSON object, and each call comes whole.

use std::mem::take;

use serde_json::{Value, json};

use crate::messages::{Finish, ReplyPart, Usage};
use crate::providers::reply_builder::{Decoder, PartialCall, ReplyBuilder, check_blocks, items, text};
use crate::providers::think::Splitter;
use crate::providers::{Failure, Observer};

#[derive(Default)]
pub struct Stream {
    splitter: Splitter,
    calls: Vec<PartialCall>,
}

impl Decoder for Stream {
    fn decode(&mut self, line: &Value, builder: &mut ReplyBuilder, observe: Observer) -> Result<(), Failure> {
        let message = &line["message"];
        self.splitter.push_thinking(text(&message["thinking"]), observe);
        self.splitter.push_content(text(&message["content"]), observe);
        for call in items(&message["tool_calls"]) {
            self.calls.push(PartialCall::new(
                &call["id"],
                &call["function"]["name"],
                &call["function"]["arguments"],
            ));
        }
        if line["done"] == true {
            builder.is_done = true;
            builder.finish =
                Some(if line["done_reason"] == "length" { Finish::OutputLimit } else { Finish::Done });
            builder.usage = line["prompt_eval_count"].as_u64().map(|input_tokens| Usage {
                input_tokens,
                output_tokens: line["eval_count"].as_u64().unwrap_or(0),
                ..Usage::default()
            });
        }
        check_blocks(self.calls.len())
    }

    fn close(&mut self, builder: &mut ReplyBuilder) {
        (builder.text, builder.thinking) = take(&mut self.splitter).finish();
        if !builder.thinking.is_empty() && !self.calls.is_empty() {
            builder.echo.push(ReplyPart::Opaque(json!({"reasoning": builder.thinking}).to_string()));
        }
        builder.echo.push(ReplyPart::Text { text: builder.text.clone(), mark: None });
        for call in self.calls.drain(..) {
            builder.add_call(call, None);
        }
    }
}
