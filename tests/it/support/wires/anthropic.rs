//! Messages. A signature is bound to the system prompt, the tools and all the messages before it.

use serde_json::json;

use super::*;

pub fn read(request: &mut Request, body: &Value) -> Checked {
    need(
        body["max_tokens"].is_u64() && request.header("anthropic-version").is_some(),
        "limit and version are given",
    )?;
    request.system = texts(&body["system"]);
    for tool in list(&body["tools"]) {
        request.take_tool(&tool["name"], &tool["input_schema"])?;
    }
    for (at, message) in list(&body["messages"]).iter().enumerate() {
        let (blocks, is_user) = (list(&message["content"]), at % 2 == 0);
        need(message["role"] == if is_user { "user" } else { "assistant" }, "roles alternate")?;
        need(
            blocks.last().is_some_and(|block| block["type"] != "thinking"),
            "a turn ends in more than thinking",
        )?;
        if !is_user {
            request.take_reply()?;
        }
        for block in blocks {
            match text(&block["type"]) {
                "text" if is_user => request.take_message(text(&block["text"]))?,
                "text" => need(!text(&block["text"]).trim().is_empty(), "no text is blank")?,
                "tool_use" => request.take_call(text(&block["id"]), &block["name"], &block["input"], 256)?,
                "tool_result" => {
                    request.take_result(text(&block["tool_use_id"]), &texts(&block["content"]))?
                }
                "thinking" => {
                    request.take_signature(text(&block["signature"]))?;
                    request.is_stale |=
                        !text(&block["signature"]).ends_with(&binding(body, at, text(&block["thinking"])));
                }
                kind => need(matches!(kind, "image" | "redacted_thinking"), "a block has a known type")?,
            }
            for image in
                list(&block["content"]).iter().chain([block]).filter(|block| block["type"] == "image")
            {
                need(block["is_error"] != true, "an error holds no image")?;
                request.take_image(text(&image["source"]["media_type"]), text(&image["source"]["data"]))?;
            }
        }
    }
    if body["thinking"]["block_binding"]["prefix_mismatch_behavior"] == "drop_block" {
        request.is_stale = false;
        return need(
            request.header("anthropic-beta") == Some("thinking-binding-controls-2026-08-01"),
            "a beta is asked for",
        );
    }
    Ok(())
}

fn binding(body: &Value, messages: usize, thinking: &str) -> String {
    let bound = json!([body["system"], body["tools"], list(&body["messages"])[..messages], thinking]);
    crc32fast::hash(bound.to_string().as_bytes()).to_string()
}

pub fn write(reply: &Reply, request: &Request) -> Vec<String> {
    let deltas = |kind: &str, field: &str, content: &str| -> Vec<Value> {
        halves(content).map(|half| json!({"type": kind, field: half})).collect()
    };
    let mut blocks = vec![];
    if !reply.thinking.is_empty() {
        let signature =
            request.signature() + &binding(&request.body, request.history().len(), &reply.thinking);
        let pieces = [
            deltas("thinking_delta", "thinking", &reply.thinking),
            deltas("signature_delta", "signature", &signature),
        ];
        blocks.push((json!({"type": "thinking", "thinking": "", "signature": ""}), pieces.concat()));
    }
    blocks.push((json!({"type": "text", "text": ""}), deltas("text_delta", "text", &reply.text)));
    for (index, (name, arguments)) in reply.calls.iter().enumerate() {
        let block = json!({"type": "tool_use", "id": format!("toolu_{}_{index}", request.step), "name": name, "input": {}});
        blocks.push((block, deltas("input_json_delta", "partial_json", arguments)));
    }
    let usage = json!({"input_tokens": request.tokens - 90, "cache_creation_input_tokens": 30, "cache_read_input_tokens": 60, "output_tokens": 1});
    let mut events =
        vec![json!({"type": "message_start", "message": {"usage": usage}}), json!({"type": "ping"})];
    for (index, (block, deltas)) in blocks.into_iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.extend(
            deltas
                .into_iter()
                .map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})),
        );
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let reason = if reply.is_cut_off { "max_tokens" } else { "end_turn" };
    events.push(
        json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 10}}),
    );
    events.push(json!({"type": "message_stop"}));
    events
        .into_iter()
        .map(|data| format!("event: {}\n{}", text(&data["type"]), event(data.clone())))
        .collect()
}
