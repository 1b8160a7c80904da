//! `streamGenerateContent`. Calls have no ids, and the first of each turn is signed.

use serde_json::json;

use super::*;

const STAND_IN: &str = "skip_thought_signature_validator";

pub fn read(request: &mut Request, body: &Value) -> Checked {
    request.system = texts(&body["systemInstruction"]["parts"]);
    for tool in list(&body["tools"][0]["functionDeclarations"]) {
        request.take_tool(&tool["name"], &tool["parametersJsonSchema"])?;
    }
    for (at, content) in list(&body["contents"]).iter().enumerate() {
        let (parts, is_user) = (list(&content["parts"]), at % 2 == 0);
        need(
            content["role"] == if is_user { "user" } else { "model" } && !parts.is_empty(),
            "full turns alternate",
        )?;
        if !is_user {
            request.take_reply()?;
        }
        for part in parts {
            let (call, result, signature) =
                (&part["functionCall"], &part["functionResponse"], text(&part["thoughtSignature"]));
            if call.is_object() {
                need(signature.is_empty() != request.open.is_empty(), "the first call alone is signed")?;
                need(call.get("id").is_none_or(|id| text(id).starts_with("own-")), "no id is made up")?;
                request.take_call(text(&call["name"]), &call["name"], &call["args"], 64)?;
            } else if result.is_object() {
                let response = &result["response"];
                request.take_result(
                    text(&result["name"]),
                    text(response.get("output").unwrap_or(&response["error"])),
                )?;
            } else if is_user && part["text"].is_string() {
                request.take_message(text(&part["text"]))?;
            }
            if !signature.is_empty() && signature != STAND_IN {
                request.take_signature(signature)?;
            }
            for image in list(&result["parts"]).iter().chain([part]).filter_map(|part| part.get("inlineData"))
            {
                request.take_image(text(&image["mimeType"]), text(&image["data"]))?;
            }
        }
    }
    Ok(())
}

pub fn write(reply: &Reply, request: &Request) -> Vec<String> {
    let mut parts: Vec<Value> =
        halves(&reply.thinking).map(|half| json!({"text": half, "thought": true})).collect();
    parts.extend(halves(&reply.text).map(|half| json!({"text": half})));
    let signed = parts.len();
    let call = |(name, arguments): &(String, String)| json!({"functionCall": {"name": name, "args": parsed(&json!(arguments))}});
    parts.extend(reply.calls.iter().map(call));
    parts.push(json!({"text": ""}));
    if !reply.thinking.is_empty() {
        parts[signed]["thoughtSignature"] = request.signature().into();
    }
    let usage = json!({"promptTokenCount": request.tokens, "cachedContentTokenCount": 60, "candidatesTokenCount": 4, "thoughtsTokenCount": 6});
    let reason = if reply.is_cut_off { "MAX_TOKENS" } else { "STOP" };
    let chunks = parts
        .into_iter()
        .map(|part| json!({"candidates": [{"content": {"role": "model", "parts": [part]}}]}));
    chunks
        .chain([json!({"candidates": [{"finishReason": reason}], "usageMetadata": usage})])
        .map(event)
        .collect()
}
