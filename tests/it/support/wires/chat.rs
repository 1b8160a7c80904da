//! Chat Completions. A reply that thinks is signed, in OpenRouter's way.

use serde_json::json;

use super::*;

pub fn read(request: &mut Request, body: &Value) -> Checked {
    for tool in list(&body["tools"]) {
        request.take_tool(&tool["function"]["name"], &tool["function"]["parameters"])?;
    }
    let (system, messages) = list(&body["messages"]).split_first().ok_or("there are messages")?;
    need(system["role"] == "system", "the system prompt comes first")?;
    request.system = texts(&system["content"]);
    for message in messages {
        let (content, calls) = (&message["content"], list(&message["tool_calls"]));
        match text(&message["role"]) {
            "user" => request.take_message(&texts(content))?,
            "tool" => request.take_result(text(&message["tool_call_id"]), text(content))?,
            "assistant" => {
                request.take_reply()?;
                need(!text(content).trim().is_empty() || !calls.is_empty(), "no reply is empty")?;
            }
            _ => return Err("only the first message is the system's".to_owned()),
        }
        for part in list(content).iter().filter(|part| part["type"] == "image_url") {
            request.take_image_url(&part["image_url"]["url"])?;
        }
        for detail in list(&message["reasoning_details"]) {
            request.take_signature(text(&detail["signature"]))?;
        }
        for call in calls {
            request.take_call(
                text(&call["id"]),
                &call["function"]["name"],
                &parsed(&call["function"]["arguments"]),
                40,
            )?;
        }
    }
    Ok(())
}

pub fn write(reply: &Reply, request: &Request) -> Vec<String> {
    let detail = |field: &str, value: &str| json!([{"type": "reasoning.text", "index": 0, field: value}]);
    let mut deltas: Vec<Value> = halves(&reply.thinking)
        .map(|half| json!({"reasoning": half, "reasoning_details": detail("text", half)}))
        .collect();
    if !deltas.is_empty() {
        deltas.push(json!({"reasoning_details": detail("signature", &request.signature())}));
    }
    deltas.extend(halves(&reply.text).map(|half| json!({"content": half})));
    // Numbered from 0 in every reply, as some real servers do.
    for (index, (name, arguments)) in reply.calls.iter().enumerate() {
        deltas.push(json!({"tool_calls": [{"index": index, "id": format!("call_{index}"), "function": {"name": name}}]}));
        deltas.extend(
            halves(arguments)
                .map(|half| json!({"tool_calls": [{"index": index, "function": {"arguments": half}}]})),
        );
    }
    let usage = json!({"prompt_tokens": request.tokens, "prompt_tokens_details": {"cached_tokens": 60}, "completion_tokens": 10});
    let finish = if reply.is_cut_off { "length" } else { "stop" };
    let ending = event(json!({"choices": [{"delta": {}, "finish_reason": finish}]}))
        + &event(json!({"choices": [], "usage": usage}))
        + "data: [DONE]\n\n";
    deltas.into_iter().map(|delta| event(json!({"choices": [{"delta": delta}]}))).chain([ending]).collect()
}
