//! Reads the events of a response.

use serde_json::{Value, json};

use crate::messages::{Finish, ReplyPart, Usage};
use crate::providers::reply_builder::{
    Decoder, PartialCall, ReplyBuilder, check_blocks, items, reported_cost, text,
};
use crate::providers::{Failure, Observer, Progress};

#[derive(Default)]
pub struct Stream {
    slots: Vec<Slot>,
}

/// One output item. Its pieces serve only if the server never sends it whole.
struct Slot {
    index: Option<u64>,
    item: Value,
    is_whole: bool,
    pieces: String,
}

impl Decoder for Stream {
    fn take(&mut self, event: &Value, builder: &mut ReplyBuilder, observe: Observer) -> Result<(), Failure> {
        let (piece, item) = (text(&event["delta"]), &event["item"]);
        match text(&event["type"]).trim_start_matches("response.") {
            "output_item.added" => self.open(event, item.clone())?,
            "output_item.done" => {
                let slot = self.slot(event, text(&item["type"]))?;
                (slot.item, slot.is_whole) = (item.clone(), true);
            }
            "output_text.delta" | "refusal.delta" => {
                self.slot(event, "message")?.pieces.push_str(piece);
                observe(Progress::Text(piece));
            }
            "function_call_arguments.delta" => self.slot(event, "function_call")?.pieces.push_str(piece),
            "reasoning_summary_part.added" if !builder.thinking.is_empty() => builder.think("\n\n", observe),
            "reasoning_summary_text.delta" | "reasoning_text.delta" => builder.think(piece, observe),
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
        for Slot { item, is_whole, pieces, .. } in std::mem::take(&mut self.slots) {
            match text(&item["type"]) {
                "message" => {
                    let parts =
                        items(&item["content"]).iter().flat_map(|part| [&part["text"], &part["refusal"]]);
                    let whole: String = parts.map(text).collect();
                    let said = if is_whole && !whole.is_empty() { whole } else { pieces };
                    let gap = if builder.text.is_empty() || said.is_empty() { "" } else { "\n\n" };
                    builder.text.extend([gap, &said]);
                    builder.echo.push(ReplyPart::Text {
                        text: said,
                        mark: item["phase"].as_str().map(str::to_owned),
                    });
                }
                "function_call" => {
                    let mut call = PartialCall::new(&item["call_id"], &item["name"], &item["arguments"]);
                    if !pieces.is_empty() && (!is_whole || call.arguments.is_empty()) {
                        call.arguments = pieces;
                    }
                    builder.add_call(call, None);
                }
                "reasoning" => {
                    let (summary, blob) = (items(&item["summary"]), text(&item["encrypted_content"]));
                    if !has_streamed_thinking {
                        builder
                            .thinking
                            .extend(summary.iter().flat_map(|part| [text(&part["text"]), "\n\n"]));
                    }
                    let content = items(&item["content"]);
                    let echoed = match blob {
                        // The blob in `output_item.added` may be cut short.
                        _ if !is_whole => continue,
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
        self.slots.push(Slot {
            index: event["output_index"].as_u64(),
            item,
            is_whole: false,
            pieces: String::new(),
        });
        check_blocks(self.slots.len())
    }

    /// By `output_index` or, since llama.cpp sends none, by an id.
    fn slot(&mut self, event: &Value, kind: &str) -> Result<&mut Slot, Failure> {
        let ids = [&event["item_id"], &event["item"]["id"], &event["item"]["call_id"]].map(Value::as_str);
        let has_id = |slot: &Slot| {
            [&slot.item["id"], &slot.item["call_id"]]
                .iter()
                .any(|id| id.is_string() && ids.contains(&id.as_str()))
        };
        let is_open = |slot: &Slot| !slot.is_whole && slot.item["type"] == kind;
        let found = match event["output_index"].as_u64() {
            Some(index) => {
                self.slots.iter().rposition(|slot| slot.index == Some(index) && slot.item["type"] == kind)
            }
            None => self.slots.iter().rposition(has_id).or_else(|| self.slots.iter().rposition(is_open)),
        };
        if found.is_none() {
            self.open(event, json!({"type": kind}))?;
        }
        let at = found.unwrap_or(self.slots.len() - 1);
        Ok(&mut self.slots[at])
    }

    fn end(&mut self, response: &Value, event: &str, builder: &mut ReplyBuilder) -> Result<(), Failure> {
        let has_status = |status: &str| event.ends_with(status) || response["status"] == status;
        if has_status("failed") {
            return Err(Failure::within_reply(&response["error"]));
        }
        let output = items(&response["output"]);
        if output.len() >= self.slots.len()
            && (self.slots.is_empty() || self.slots.iter().any(|slot| !slot.is_whole))
        {
            let whole = |item: &Value| Slot {
                index: None,
                item: item.clone(),
                is_whole: true,
                pieces: String::new(),
            };
            self.slots = output.iter().map(whole).collect();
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
