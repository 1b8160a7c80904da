//! Decodes the event stream of Anthropic's Messages API.

use serde_json::{Value, json};

use crate::messages::text::one_line;
use crate::messages::{Finish, ReplyPart, Usage};
use crate::providers::reply_builder::{
    Decoder, PartialCall, ReplyBuilder, append, check_blocks, items, text,
};
use crate::providers::{Failure, Observer, Progress};

#[derive(Default)]
pub struct Stream {
    id: Option<Value>,
    blocks: Vec<Block>,
    stop_reason: String,
    /// The token counts begin here. Each is cumulative, and an event may leave any of them out.
    uncached: Option<u64>,
    cache_read: u64,
    cache_written: u64,
    output: u64,
}

/// A content block that is being streamed.
struct Block {
    index: Option<u64>,
    fields: Value,
    /// The JSON text of a tool call's arguments, as far as it has arrived.
    input: String,
}

impl Decoder for Stream {
    fn decode(
        &mut self,
        event: &Value,
        builder: &mut ReplyBuilder,
        observe: Observer,
    ) -> Result<(), Failure> {
        match text(&event["type"]) {
            "message_start" => {
                let id = &event["message"]["id"];
                // A gateway that has retried in mid-stream sends a second generation after part of the first.
                if self.id.get_or_insert_with(|| id.clone()) != id {
                    return Err(Failure::transient("the model's reply broke off, and another began"));
                }
                self.record_usage(&event["message"]["usage"]);
            }
            "content_block_start" => {
                self.open_block(event["index"].as_u64(), &event["content_block"], builder, observe)?
            }
            "content_block_delta" => self.apply_delta(event, builder, observe)?,
            "message_delta" => {
                self.record_usage(&event["usage"]);
                self.record_stop_reason(&event["delta"], observe);
            }
            "message_stop" => self.stop(builder)?,
            // A server that does not stream sends one whole message.
            "message" => {
                for block in items(&event["content"]) {
                    self.open_block(None, block, builder, observe)?;
                }
                self.record_usage(&event["usage"]);
                self.record_stop_reason(event, observe);
                self.stop(builder)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn close(&mut self, builder: &mut ReplyBuilder) {
        for Block { fields, input, .. } in std::mem::take(&mut self.blocks) {
            match text(&fields["type"]) {
                "text" => {
                    builder.echo.push(ReplyPart::Text { text: text(&fields["text"]).to_owned(), mark: None })
                }
                "thinking" | "redacted_thinking" => builder.echo.push(ReplyPart::Opaque(fields.to_string())),
                "tool_use" => {
                    // The block opens with an empty object, which says nothing about what was to follow.
                    let whole =
                        Some(&fields["input"]).filter(|whole| input.is_empty() && **whole != json!({}));
                    let mut call =
                        PartialCall::new(&fields["id"], &fields["name"], whole.unwrap_or(&Value::Null));
                    call.arguments.push_str(&input);
                    builder.add_call(call, None);
                }
                _ => {}
            }
        }
        builder.drop_trailing_reasoning();
    }
}

impl Stream {
    fn open_block(
        &mut self,
        index: Option<u64>,
        block: &Value,
        builder: &mut ReplyBuilder,
        observe: Observer,
    ) -> Result<(), Failure> {
        if block.is_object() {
            builder.push_text(text(&block["text"]), observe);
            builder.push_thinking(text(&block["thinking"]), observe);
            self.blocks.push(Block { index, fields: block.clone(), input: String::new() });
        }
        check_blocks(self.blocks.len())
    }

    fn apply_delta(
        &mut self,
        event: &Value,
        builder: &mut ReplyBuilder,
        observe: Observer,
    ) -> Result<(), Failure> {
        let index = event["index"].as_u64();
        let delta = &event["delta"];
        if delta["type"] == "text_delta" && self.blocks.iter().all(|block| block.index != index) {
            self.open_block(index, &json!({"type": "text"}), builder, observe)?;
        }
        let Some(block) = self.blocks.iter_mut().rfind(|block| block.index == index) else { return Ok(()) };
        match text(&delta["type"]) {
            "text_delta" => {
                append(&mut block.fields["text"], text(&delta["text"]));
                builder.push_text(text(&delta["text"]), observe);
            }
            "thinking_delta" => {
                append(&mut block.fields["thinking"], text(&delta["thinking"]));
                builder.push_thinking(text(&delta["thinking"]), observe);
            }
            "signature_delta" => append(&mut block.fields["signature"], text(&delta["signature"])),
            "input_json_delta" => block.input.push_str(text(&delta["partial_json"])),
            _ => {}
        }
        Ok(())
    }

    fn record_stop_reason(&mut self, fields: &Value, observe: Observer) {
        self.stop_reason.push_str(text(&fields["stop_reason"]));
        if let Some(explanation) = fields["stop_details"]["explanation"].as_str() {
            observe(Progress::Warning(format!(
                "the provider stopped the reply: {}",
                one_line(explanation, 500)
            )));
        }
    }

    fn record_usage(&mut self, usage: &Value) {
        self.uncached = usage["input_tokens"]
            .as_u64()
            .filter(|&tokens| tokens > 0)
            .or(self.uncached)
            .or(usage["input_tokens"].as_u64());
        for (total, field) in [
            (&mut self.cache_read, "cache_read_input_tokens"),
            (&mut self.cache_written, "cache_creation_input_tokens"),
            (&mut self.output, "output_tokens"),
        ] {
            *total = usage[field].as_u64().unwrap_or(0).max(*total);
        }
    }

    fn stop(&mut self, builder: &mut ReplyBuilder) -> Result<(), Failure> {
        builder.is_done = true;
        builder.usage = self.uncached.map(|uncached| Usage {
            input_tokens: uncached.saturating_add(self.cache_read).saturating_add(self.cache_written),
            cached_tokens: self.cache_read,
            cache_write_tokens: self.cache_written,
            output_tokens: self.output,
            ..Usage::default()
        });
        builder.finish = match self.stop_reason.as_str() {
            "" => None,
            "model_context_window_exceeded" => {
                return Err(Failure::in_stream(&json!({"message": "the reply exceeds the context window"})));
            }
            "max_tokens" | "pause_turn" => Some(Finish::OutputLimit),
            "refusal" => Some(Finish::Filtered),
            _ => Some(Finish::Done),
        };
        Ok(())
    }
}
