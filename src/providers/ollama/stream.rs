//! Reads the lines of a reply from `/api/chat`. Each is a JSON object, and each call comes whole.

use std::mem::take;

use serde_json::{Value, json};

use crate::messages::{Finish, Piece, Usage};
use crate::providers::assembly::{Assembly, Decoder, PartialCall, check_blocks, items, text};
use crate::providers::think::Splitter;
use crate::providers::{Failure, Observer};

#[derive(Default)]
pub struct Stream {
    splitter: Splitter,
    calls: Vec<PartialCall>,
}

impl Decoder for Stream {
    fn take(&mut self, line: &Value, assembly: &mut Assembly, observe: Observer) -> Result<(), Failure> {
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
            assembly.is_done = true;
            assembly.finish =
                Some(if line["done_reason"] == "length" { Finish::OutputLimit } else { Finish::Done });
            assembly.usage = line["prompt_eval_count"].as_u64().map(|input_tokens| Usage {
                input_tokens,
                output_tokens: line["eval_count"].as_u64().unwrap_or(0),
                ..Usage::default()
            });
        }
        check_blocks(self.calls.len())
    }

    fn close(&mut self, assembly: &mut Assembly) {
        (assembly.text, assembly.thinking) = take(&mut self.splitter).finish();
        if !assembly.thinking.is_empty() && !self.calls.is_empty() {
            assembly.echo.push(Piece::Opaque(json!({"reasoning": assembly.thinking}).to_string()));
        }
        assembly.echo.push(Piece::Text { text: assembly.text.clone(), mark: None });
        self.calls.drain(..).for_each(|call| assembly.add_call(call, None));
    }
}
