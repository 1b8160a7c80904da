//! Reads Gemini's chunks. There is no end marker: the finish reason is all that shows a reply to be whole.

use serde_json::{Value, json};

use crate::messages::{Finish, ReplyPart, Usage};
use crate::providers::reply_builder::{Decoder, PartialCall, ReplyBuilder, check_blocks, items, text};
use crate::providers::{Cause, Failure, Observer};

/// The finish reasons that mean that the model made a mistake, and may do better the next time.
const RETRYABLE_FINISH_REASONS: &[&str] =
    &["MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS", "OTHER"];

#[derive(Default)]
pub struct Stream;

impl Decoder for Stream {
    fn decode(
        &mut self,
        chunk: &Value,
        builder: &mut ReplyBuilder,
        observe: Observer,
    ) -> Result<(), Failure> {
        if let Some(reason) = chunk["promptFeedback"]["blockReason"].as_str() {
            return Err(Failure::permanent(format!(
                "the provider's content filter blocked the request ({reason})"
            )));
        }
        builder.usage = usage(&chunk["usageMetadata"]).or(builder.usage);
        let candidate = &chunk["candidates"][0];
        for part in items(&candidate["content"]["parts"]) {
            push_part(part, builder, observe);
            check_blocks(builder.echo.len())?;
        }
        match text(&candidate["finishReason"]) {
            "" | "FINISH_REASON_UNSPECIFIED" => {}
            "STOP" => builder.finish = Some(Finish::Done),
            // This may come with a token too, but the output limit is for all parts together, and it is used up.
            "MAX_TOKENS" => builder.finish = Some(Finish::OutputLimit),
            "CONTINUATION" => {
                builder.finish = Some(Finish::OutputLimit);
                builder.continuation = candidate["continuationToken"].as_str().map(str::to_owned);
            }
            reason @ "MALFORMED_FUNCTION_CALL" => {
                return Err(retryable_failure(reason).caused_by(Cause::MalformedCall));
            }
            "MISSING_THOUGHT_SIGNATURE" => {
                return Err(Failure::in_stream(
                    &json!({"code": 400, "message": "a thought signature is missing"}),
                ));
            }
            reason if RETRYABLE_FINISH_REASONS.contains(&reason) => return Err(retryable_failure(reason)),
            _ => builder.finish = Some(Finish::Filtered),
        }
        Ok(())
    }
}

fn retryable_failure(reason: &str) -> Failure {
    Failure::transient(format!("the model's reply ended with {reason}"))
}

/// Adds one part to the reply. A signature must be sent back on the very part that it came with, so a signed
/// part is never joined to another.
fn push_part(part: &Value, builder: &mut ReplyBuilder, observe: Observer) {
    let piece = text(&part["text"]);
    let is_thought = part["thought"] == true;
    let mark = part["thoughtSignature"].as_str().map(str::to_owned);
    if let Some(call) = part.get("functionCall").filter(|call| call.is_object()) {
        return builder.add_call(PartialCall::new(&call["id"], &call["name"], &call["args"]), mark);
    }
    if is_thought {
        builder.push_thinking(piece, observe)
    } else {
        builder.push_text(piece, observe)
    }
    match (builder.echo.last_mut(), mark) {
        (_, Some(_)) if is_thought || piece.trim().is_empty() => {
            builder.echo.push(ReplyPart::Opaque(part.to_string()))
        }
        _ if is_thought => {}
        (Some(ReplyPart::Text { text, mark: None }), None) => text.push_str(piece),
        (_, mark) => builder.echo.push(ReplyPart::Text { text: piece.to_owned(), mark }),
    }
}

fn usage(usage: &Value) -> Option<Usage> {
    let count = |field: &str| usage[field].as_u64().unwrap_or(0);
    Some(Usage {
        input_tokens: usage["promptTokenCount"].as_u64()?,
        cached_tokens: count("cachedContentTokenCount"),
        output_tokens: count("candidatesTokenCount").saturating_add(count("thoughtsTokenCount")),
        ..Usage::default()
    })
}
