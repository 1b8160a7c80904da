//! Decodes the event stream of the Responses API.

use serde_json::{Value, json};

use crate::messages::{Finish, ReplyPart, Usage};
use crate::providers::reply_builder::{
    Decoder, PartialCall, ReplyBuilder, check_blocks, items, reported_cost, text,
};
use crate::providers::{Failure, Observer, Progress};

#[derive(Default)]
pub struct Stream {
    outputs: Vec<OutputItem>,
}

/// One output item. Its streamed deltas are used only if the server never sends the complete item.
struct OutputItem {
    index: Option<u64>,
    item: Value,
    is_complete: bool,
    deltas: String,
}

impl Decoder for Stream {
    fn decode(
        &mut self,
        event: &Value,
        builder: &mut ReplyBuilder,
        observe: Observer,
    ) -> Result<(), Failure> {
        let piece = text(&event["delta"]);
        let item = &event["item"];
        match text(&event["type"]).trim_start_matches("response.") {
            "output_item.added" => self.open(event, item.clone())?,
            "output_item.done" => {
                let output = self.output_for(event, text(&item["type"]))?;
                output.item = item.clone();
                output.is_complete = true;
            }
            "output_text.delta" | "refusal.delta" => {
                self.output_for(event, "message")?.deltas.push_str(piece);
                observe(Progress::Text(piece));
            }
            "function_call_arguments.delta" => {
                self.output_for(event, "function_call")?.deltas.push_str(piece)
            }
            "reasoning_summary_part.added" if !builder.thinking.is_empty() => {
                builder.push_thinking("\n\n", observe)
            }
            "reasoning_summary_text.delta" | "reasoning_text.delta" => builder.push_thinking(piece, observe),
            "completed" | "incomplete" | "failed" => {
                self.end(&event["response"], text(&event["type"]), builder)?
            }
            "" if event["object"] == "response" => self.end(event, "", builder)?,
            _ => {}
        }
        Ok(())
    }

    fn close(&mut self, builder: &mut ReplyBuilder) {
        let has_streamed_thinking = !builder.thinking.is_empty();
        for OutputItem { item, is_complete, deltas, .. } in std::mem::take(&mut self.outputs) {
            match text(&item["type"]) {
                "message" => {
                    let parts =
                        items(&item["content"]).iter().flat_map(|part| [&part["text"], &part["refusal"]]);
                    let whole: String = parts.map(text).collect();
                    let message_text = if is_complete && !whole.is_empty() { whole } else { deltas };
                    let gap = if builder.text.is_empty() || message_text.is_empty() { "" } else { "\n\n" };
                    builder.text.extend([gap, &message_text]);
                    builder.echo.push(ReplyPart::Text {
                        text: message_text,
                        mark: item["phase"].as_str().map(str::to_owned),
                    });
                }
                "function_call" => {
                    let mut call = PartialCall::new(&item["call_id"], &item["name"], &item["arguments"]);
                    if !deltas.is_empty() && (!is_complete || call.arguments.is_empty()) {
                        call.arguments = deltas;
                    }
                    builder.add_call(call, None);
                }
                "reasoning" => {
                    let summary = items(&item["summary"]);
                    let blob = text(&item["encrypted_content"]);
                    if !has_streamed_thinking {
                        builder
                            .thinking
                            .extend(summary.iter().flat_map(|part| [text(&part["text"]), "\n\n"]));
                    }
                    let content = items(&item["content"]);
                    let echoed = match blob {
                        // The blob in `output_item.added` may be cut short.
                        _ if !is_complete => continue,
                        "" if content.is_empty() => continue,
                        // DeepSeek and vLLM reason in the open. They store nothing, and validate that there is an id.
                        "" => {
                            json!({"type": "reasoning", "id": text(&item["id"]), "summary": summary, "content": content})
                        }
                        _ => json!({"type": "reasoning", "summary": summary, "encrypted_content": blob}),
                    };
                    builder.echo.push(ReplyPart::Opaque(echoed.to_string()));
                }
                _ => {}
            }
        }
        builder.drop_trailing_reasoning();
    }
}

impl Stream {
    fn open(&mut self, event: &Value, item: Value) -> Result<(), Failure> {
        self.outputs.push(OutputItem {
            index: event["output_index"].as_u64(),
            item,
            is_complete: false,
            deltas: String::new(),
        });
        check_blocks(self.outputs.len())
    }

    /// Returns the item that an event belongs to, and opens it if necessary. The item is found by
    /// `output_index` or, since llama.cpp sends none, by an id.
    fn output_for(&mut self, event: &Value, kind: &str) -> Result<&mut OutputItem, Failure> {
        let ids = [&event["item_id"], &event["item"]["id"], &event["item"]["call_id"]].map(Value::as_str);
        let has_id = |output: &OutputItem| {
            [&output.item["id"], &output.item["call_id"]]
                .iter()
                .any(|id| id.is_string() && ids.contains(&id.as_str()))
        };
        let is_open = |output: &OutputItem| !output.is_complete && output.item["type"] == kind;
        let found = match event["output_index"].as_u64() {
            Some(index) => self
                .outputs
                .iter()
                .rposition(|output| output.index == Some(index) && output.item["type"] == kind),
            None => self.outputs.iter().rposition(has_id).or_else(|| self.outputs.iter().rposition(is_open)),
        };
        if found.is_none() {
            self.open(event, json!({"type": kind}))?;
        }
        let at = found.unwrap_or(self.outputs.len() - 1);
        Ok(&mut self.outputs[at])
    }

    fn end(&mut self, response: &Value, event: &str, builder: &mut ReplyBuilder) -> Result<(), Failure> {
        let has_status = |status: &str| event.ends_with(status) || response["status"] == status;
        if has_status("failed") {
            return Err(Failure::within_reply(&response["error"]));
        }
        let final_items = items(&response["output"]);
        if final_items.len() >= self.outputs.len()
            && (self.outputs.is_empty() || self.outputs.iter().any(|output| !output.is_complete))
        {
            let whole = |item: &Value| OutputItem {
                index: None,
                item: item.clone(),
                is_complete: true,
                deltas: String::new(),
            };
            self.outputs = final_items.iter().map(whole).collect();
        }
        let usage = &response["usage"];
        builder.usage = usage["input_tokens"].as_u64().map(|input_tokens| Usage {
            input_tokens,
            cached_tokens: usage["input_tokens_details"]["cached_tokens"].as_u64().unwrap_or(0),
            cache_write_tokens: usage["input_tokens_details"]["cache_write_tokens"].as_u64().unwrap_or(0),
            output_tokens: usage["output_tokens"].as_u64().unwrap_or(0),
            cost_usd: reported_cost(usage),
            ..Usage::default()
        });
        builder.finish = Some(match text(&response["incomplete_details"]["reason"]) {
            "content_filter" => Finish::Filtered,
            _ if has_status("incomplete") => Finish::OutputLimit,
            _ => Finish::Done,
        });
        builder.is_done = true;
        Ok(())
    }
}
