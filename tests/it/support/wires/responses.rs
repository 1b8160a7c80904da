//! Responses, with nothing stored on the server.

use serde_json::json;

use super::*;

pub fn read(request: &mut Request, body: &Value) -> Checked {
    need(body["store"] == false, "nothing is stored")?;
    request.system = text(&body["instructions"]).to_owned();
    let namespace = Some(&body["tools"][0]).filter(|tool| tool["type"] == "namespace");
    for tool in list(&namespace.unwrap_or(body)["tools"]) {
        need(tool["strict"] == false, "a tool is not strict")?;
        request.take_tool(&tool["name"], &tool["parameters"])?;
    }
    let items = list(&body["input"]);
    let is_models = |item: &Value| {
        item["role"] == "assistant" || matches!(text(&item["type"]), "reasoning" | "function_call")
    };
    for (at, item) in items.iter().enumerate() {
        let is_open_reasoning = item["type"] == "reasoning" && item["content"].is_array();
        need(item.get("id").is_some() == is_open_reasoning, "an item has no id to look up")?;
        if is_models(item) && !request.has_spoken_last {
            request.take_reply()?;
        }
        match (text(&item["type"]), text(&item["role"])) {
            ("reasoning", _) if is_open_reasoning => {}
            ("reasoning", _) => {
                need(
                    item["summary"].is_array() && items.get(at + 1).is_some_and(is_models),
                    "reasoning leads to something",
                )?;
                request.take_signature(text(&item["encrypted_content"]))?;
            }
            ("function_call", _) => {
                request.take_call(text(&item["call_id"]), &item["name"], &parsed(&item["arguments"]), 64)?
            }
            ("function_call_output", _) => {
                request.take_result(text(&item["call_id"]), &texts(&item["output"]))?
            }
            ("message", "user") => request.take_message(&texts(&item["content"]))?,
            ("message", "assistant") => {
                need(item["content"].is_string(), "a reply without an id is a plain string")?
            }
            _ => return Err(format!("{item} is no item")),
        }
        for part in list(&item["content"])
            .iter()
            .chain(list(&item["output"]))
            .filter(|part| part["type"] == "input_image")
        {
            request.take_image_url(&part["image_url"])?;
        }
    }
    Ok(())
}

pub fn write(reply: &Reply, request: &Request) -> Vec<String> {
    let mut items = vec![];
    if !reply.thinking.is_empty() {
        let summary = json!([{"type": "summary_text", "text": reply.thinking}]);
        let item = json!({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": request.signature()});
        items.push((item, "reasoning_summary_text", &reply.thinking));
    }
    if !reply.text.is_empty() {
        let content = json!([{"type": "output_text", "text": reply.text}]);
        let phase = if reply.calls.is_empty() { "final_answer" } else { "commentary" };
        let item = json!({"type": "message", "id": "msg_1", "role": "assistant", "content": content, "phase": phase});
        items.push((item, "output_text", &reply.text));
    }
    for (index, (name, arguments)) in reply.calls.iter().enumerate() {
        let call_id = format!("call_{}_{index}_{}", request.step, "x".repeat(40));
        let item = json!({"type": "function_call", "id": "fc_1", "call_id": call_id, "name": name, "arguments": arguments});
        items.push((item, "function_call_arguments", arguments));
    }
    let mut events = vec![json!({"type": "response.created", "response": {"error": null}})];
    for (index, (item, kind, content)) in items.iter().enumerate() {
        let opening = json!({"type": item["type"], "id": item["id"], "encrypted_content": "partial"});
        events.push(json!({"type": "response.output_item.added", "output_index": index, "item": opening}));
        let delta =
            |half| json!({"type": format!("response.{kind}.delta"), "output_index": index, "delta": half});
        events.extend(halves(content).map(delta));
        events.push(json!({"type": "response.output_item.done", "output_index": index, "item": item}));
    }
    let usage = json!({"input_tokens": request.tokens, "input_tokens_details": {"cached_tokens": 60}, "output_tokens": 10});
    let status = if reply.is_cut_off { "incomplete" } else { "completed" };
    events.push(json!({"type": format!("response.{status}"), "response": {"status": status, "output": [], "usage": usage}}));
    events.into_iter().map(event).collect()
}
