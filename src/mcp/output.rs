//! Converts a server's result into text and images.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::documents::decode;
use crate::messages::text::one_line;

/// Base64 must be longer than this to be removed as a duplicate. Shorter base64 may occur in a text by
/// chance, and costs little.
const MIN_DUPLICATE_BYTES: usize = 64;

/// The result of an MCP tool call, in the form that a model can be given.
#[derive(Debug, Default, PartialEq)]
pub struct Output {
    pub text: String,
    pub images: Vec<Vec<u8>>,
    pub is_error: bool,
}

impl Output {
    /// Reads the result of a tool, of a resource or of a prompt.
    pub fn of(result: &Value) -> Self {
        let list = |key: &str| result[key].as_array().into_iter().flatten();
        let resources: Vec<Value> =
            list("contents").map(|contents| json!({"type": "resource", "resource": contents})).collect();
        let messages = list("messages").map(|message| &message["content"]);
        let mut texts = Vec::new();
        let mut images = Vec::new();
        for block in list("content").chain(messages).chain(&resources) {
            let part = block.get("resource").unwrap_or(block);
            let field = |name: &str| part[name].as_str().unwrap_or_default();
            let is_image = block["type"] == "image" || field("mimeType").starts_with("image/");
            let data = part.get("data").or(part.get("blob")).and_then(Value::as_str);
            let bytes = data.and_then(|data| BASE64_STANDARD.decode(data.replace(['\r', '\n'], "")).ok());
            let decoded =
                bytes.as_deref().filter(|_| is_text(field("mimeType"))).and_then(|bytes| decode(bytes).ok());
            let text = part["text"].as_str().or(decoded.as_deref());
            match (block["type"].as_str().unwrap_or_default(), bytes.filter(|_| is_image), text) {
                (_, Some(image), _) => images.push(image),
                ("resource", _, Some(text)) => texts.push(format!("[resource {}]\n{text}", field("uri"))),
                (_, _, Some(text)) => texts.push(text.to_owned()),
                ("resource_link", ..) => {
                    texts.push(format!(
                        "[link to {}] {} {}",
                        field("uri"),
                        field("name"),
                        field("description")
                    ));
                }
                (kind, ..) => {
                    let what = one_line(&[kind, field("mimeType"), field("uri")].join(" "), 200);
                    texts.push(format!("[{what}: this cannot be shown]"));
                }
            }
        }
        // Most servers repeat the structured content as text, alone or wrapped as {"result": ...}.
        let structured = &result["structuredContent"];
        let only_field = structured
            .as_object()
            .filter(|fields| fields.len() == 1)
            .and_then(|fields| fields.values().next());
        let is_copy = |text: &String| {
            let parsed = serde_json::from_str::<Value>(text).unwrap_or_else(|_| text.as_str().into());
            parsed == *structured || only_field.is_some_and(|value| *value == parsed || value == text)
        };
        if !structured.is_null() && only_field != Some(&result["content"]) && !texts.iter().any(is_copy) {
            // An image in the structured content would reach the model a second time, as base64.
            let blocks = result["content"].as_array().into_iter().flatten();
            let data =
                blocks.filter_map(|block| block["data"].as_str().or(block["resource"]["blob"].as_str()));
            let data = data.filter(|data| data.len() > MIN_DUPLICATE_BYTES);
            texts.push(data.fold(structured.to_string(), |text, data| text.replace(data, "[as above]")));
        }
        Self { text: texts.join("\n"), images, is_error: result["isError"] == true }
    }
}

fn is_text(media_type: &str) -> bool {
    let media_type = media_type.split(';').next().unwrap_or_default().trim();
    media_type.starts_with("text/")
        || ["json", "xml", "yaml"].iter().any(|ending| media_type.ends_with(ending))
}
