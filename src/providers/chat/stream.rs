//! Reads Chat Completions chunks, in all the ways that servers send them.

use serde_json::{Map, Value};

use crate::messages::{Finish, ReplyPart, Usage};
use crate::providers::reply_builder::{
    Decoder, PartialCall, ReplyBuilder, append, check_blocks, items, reported_cost, text,
};
use crate::providers::sse::is_json;
use crate::providers::think::Splitter;
use crate::providers::{Failure, Observer};

#[derive(Default)]
pub struct Stream {
    splitter: Splitter,
    calls: Vec<OpenCall>,
    /// DeepSeek's reasoning, which must be sent back with every reply.
    reasoning_content: Option<String>,
    /// The reasoning of Ollama and vLLM, which is sent back with the calls that it led to.
    reasoning: String,
    /// OpenRouter's reasoning, which may be signed.
    reasoning_details: Vec<Value>,
}

/// A tool call whose fragments are still arriving.
struct OpenCall {
    index: Option<u64>,
    call: PartialCall,
    /// Holds Gemini's signature.
    extra_content: Option<String>,
}

impl Decoder for Stream {
    fn decode(
        &mut self,
        chunk: &Value,
        builder: &mut ReplyBuilder,
        observe: Observer,
    ) -> Result<(), Failure> {
        if !chunk["x_groq"]["error"].is_null() {
            return Err(Failure::in_stream(&chunk["x_groq"]));
        }
        builder.usage = usage(&chunk["usage"]).or_else(|| usage(&chunk["x_groq"]["usage"])).or(builder.usage);

        let choice = &chunk["choices"][0];
        let delta = choice.get("delta").or(choice.get("message")).unwrap_or(&Value::Null);
        self.push_reasoning(delta, observe)?;
        self.push_content(&delta["content"], observe);
        self.push_content(&delta["refusal"], observe);
        for fragment in items(&delta["tool_calls"]) {
            self.push_call_fragment(fragment)?;
        }
        match text(&choice["finish_reason"]) {
            "" | "null" => {}
            "error" | "insufficient_system_resource" => return Err(Failure::within_reply(&choice["error"])),
            "length" | "model_length" => builder.finish = Some(Finish::OutputLimit),
            "content_filter" => builder.finish = Some(Finish::Filtered),
            _ => builder.finish = Some(Finish::Done),
        }
        Ok(())
    }

    fn close(&mut self, builder: &mut ReplyBuilder) {
        let Self { splitter, calls, reasoning_content, reasoning, reasoning_details } = std::mem::take(self);
        (builder.text, builder.thinking) = splitter.finish();
        let mut fields = Map::new();
        if let Some(content) = reasoning_content {
            fields.insert("reasoning_content".to_owned(), content.into());
        }
        if !reasoning_details.is_empty() {
            fields.insert("reasoning_details".to_owned(), reasoning_details.into());
        }
        if fields.is_empty() && !reasoning.is_empty() && !calls.is_empty() {
            fields.insert("reasoning".to_owned(), reasoning.into());
        }
        if !fields.is_empty() {
            builder.echo.push(ReplyPart::Opaque(Value::from(fields).to_string()));
        }
        builder.echo.push(ReplyPart::Text { text: builder.text.clone(), mark: None });
        for open in calls {
            builder.add_call(open.call, open.extra_content);
        }
    }
}

impl Stream {
    fn push_reasoning(&mut self, delta: &Value, observe: Observer) -> Result<(), Failure> {
        if let Some(piece) = delta["reasoning_content"].as_str() {
            self.reasoning_content.get_or_insert_default().push_str(piece);
        }
        self.reasoning.push_str(text(&delta["reasoning"]));
        let details = items(&delta["reasoning_details"]);
        // A server that has several of these fields says the same in each.
        let fields = [&delta["reasoning_content"], &delta["reasoning"]].into_iter();
        let fields = fields.chain(details.iter().flat_map(|detail| [&detail["text"], &detail["summary"]]));
        self.splitter
            .push_thinking(fields.map(text).find(|piece| !piece.is_empty()).unwrap_or_default(), observe);
        details.iter().try_for_each(|fragment| self.push_reasoning_detail(fragment))
    }

    /// Adds a fragment of `reasoning_details`. Fragments of text are joined, and the signature comes in the
    /// last one. An encrypted detail comes whole.
    fn push_reasoning_detail(&mut self, fragment: &Value) -> Result<(), Failure> {
        let Some(fields) = fragment.as_object() else { return Ok(()) };
        let is_same = |detail: &&mut Value| {
            detail["type"] == fragment["type"]
                && detail["index"] == fragment["index"]
                && fragment["data"].is_null()
        };
        let Some(detail) = self.reasoning_details.last_mut().filter(is_same) else {
            self.reasoning_details.push(fragment.clone());
            return check_blocks(self.reasoning_details.len());
        };
        for (name, value) in fields.iter().filter(|(_, value)| !value.is_null() && *value != "") {
            match name.as_str() {
                "text" | "summary" => append(&mut detail[name], text(value)),
                _ => detail[name] = value.clone(),
            }
        }
        Ok(())
    }

    /// Adds a delta's content, which is a string or, from Mistral, a list of typed parts.
    fn push_content(&mut self, content: &Value, observe: Observer) {
        if let Some(text) = content.as_str() {
            self.splitter.push_content(text, observe);
        }
        for part in items(content) {
            for thought in items(&part["thinking"]) {
                self.splitter.push_thinking(text(&thought["text"]), observe);
            }
            self.splitter.push_content(text(&part["text"]), observe);
        }
    }

    fn push_call_fragment(&mut self, fragment: &Value) -> Result<(), Failure> {
        let index = fragment["index"].as_u64();
        let function = &fragment["function"];
        let new = PartialCall::new(&fragment["id"], &function["name"], &function["arguments"]);
        let extra_content =
            fragment.get("extra_content").filter(|extra| extra.is_object()).map(Value::to_string);

        // Servers omit the index, or the id, or give every call the same one. So a fragment opens a call if
        // it has a new id or a new index, or if it brings a name to a call that is already whole.
        let is_same = |open: &&mut OpenCall| {
            (index.is_none() || open.index == index)
                && (new.id.is_none() || open.call.id.is_none() || open.call.id == new.id)
        };
        let is_complete = |call: &PartialCall| {
            let is_named_again = !new.name.is_empty() && !call.name.is_empty();
            is_named_again
                && (new.name != call.name || (new.arguments.starts_with('{') && is_json(&call.arguments)))
        };
        let Some(open) = self.calls.iter_mut().rfind(is_same).filter(|open| !is_complete(&open.call)) else {
            self.calls.push(OpenCall { index, call: new, extra_content });
            return check_blocks(self.calls.len());
        };
        open.extra_content = open.extra_content.take().or(extra_content);
        open.call.id = open.call.id.take().or(new.id);
        if open.call.name.is_empty() {
            open.call.name = new.name;
        }
        open.call.arguments.push_str(&new.arguments);
        Ok(())
    }
}

fn usage(usage: &Value) -> Option<Usage> {
    let cached = usage["prompt_tokens_details"]["cached_tokens"]
        .as_u64()
        .or(usage["prompt_cache_hit_tokens"].as_u64());
    let input_tokens = usage["prompt_tokens"].as_u64()?;
    // xAI and Gemini count reasoning only in the total.
    let beyond_input = usage["total_tokens"].as_u64().unwrap_or(0).saturating_sub(input_tokens);
    Some(Usage {
        input_tokens,
        cached_tokens: cached.unwrap_or(0),
        cache_write_tokens: usage["prompt_tokens_details"]["cache_write_tokens"].as_u64().unwrap_or(0),
        output_tokens: usage["completion_tokens"].as_u64().unwrap_or(0).max(beyond_input),
        cost_usd: reported_cost(usage),
        estimated: false,
    })
}
