//! One request, and the stream that answers it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use reqwest::{Response, Url};
use tokio::time::{Instant, timeout, timeout_at};

use super::http::Endpoint;
use super::loop_guard::LoopGuardState;
use super::quirks::Quirks;
use super::reply_builder::{Decoder, ReplyBuilder};
use super::sse::{Frame, SseDecoder, is_json};
use super::{Cause, Failure, FailureScope, Observer, Progress, wire};
use crate::config::ModelConfig;
use crate::messages::{Reply, Usage};
use crate::web::{read_body, root_cause};

/// Far more than any reply. A server that never stops cannot fill the memory.
const MAX_STREAM_BYTES: usize = 128 << 20;
/// A server that sends nothing but keep-alives gets this many times `retry.idle_seconds`.
const KEEP_ALIVE_ROUNDS: u32 = 4;
/// How long the token counts may take to follow a reply that is whole.
const EPILOGUE: Duration = Duration::from_secs(2);

pub struct Exchange<'a> {
    endpoint: Endpoint<'a>,
    url: Url,
    model: &'a ModelConfig,
    observe: Observer<'a>,
    decoder: Box<dyn Decoder>,
    builder: ReplyBuilder,
    watch: Mutex<LoopGuardState>,
    /// Bytes of text and thinking.
    written: AtomicUsize,
    /// What the earlier parts of a continued reply have used.
    earlier_parts: Vec<Usage>,
}

impl<'a> Exchange<'a> {
    pub fn new(
        endpoint: Endpoint<'a>,
        model: &'a ModelConfig,
        quirks: &Quirks,
        observe: Observer<'a>,
    ) -> Self {
        Self {
            endpoint,
            model,
            observe,
            decoder: wire::decoder(model.api, quirks),
            url: match quirks.ollama_window {
                Some(_) => endpoint.native_url("/api/chat"),
                None => endpoint.call_url(&model.name),
            },
            builder: ReplyBuilder::default(),
            watch: LoopGuardState::new(model.loop_guard).into(),
            written: AtomicUsize::new(0),
            earlier_parts: Vec::new(),
        }
    }

    /// Returns the token for the rest of the reply, if the server holds some back.
    pub async fn send(&mut self, body: Bytes) -> Result<Option<String>, Failure> {
        tracing::debug!(model = self.model.name, bytes = body.len(), "model call");
        (self.observe)(Progress::Sent);
        let response = timeout(self.model.retry.idle, self.endpoint.call(self.url.clone(), body)).await;
        let mut response = response.map_err(|_| self.silence())??;
        (self.observe)(Progress::Accepted);

        self.builder.finish = None;
        self.earlier_parts.extend(self.builder.usage.take());
        self.read(&mut response).await?;
        // Reading to the end lets the connection be used again, which saves a handshake on each step.
        tokio::spawn(timeout(Duration::from_secs(1), read_body(response, 64 * 1024)));
        Ok(self.builder.continuation.take())
    }

    /// What the server reports, or else an estimate, since a budget must hold even if it counts nothing.
    /// `None` if it has written nothing.
    pub fn usage(&self, request_bytes: usize) -> Option<Usage> {
        let parts = || self.earlier_parts.iter().copied().chain(self.builder.usage);
        // The conversation is as long as the first part's input. The later parts read it again, and that is paid for.
        for again in parts().skip(1) {
            let usage = self.priced(Usage { output_tokens: 0, ..again });
            (self.observe)(Progress::Wasted { model: &self.model.name, usage });
        }
        let output_tokens = parts().map(|part| part.output_tokens).fold(0, u64::saturating_add);
        let reported = parts().next().map(|first| Usage { output_tokens, ..first });
        let cost_usd = reported.and_then(|usage| usage.cost_usd);
        let written = self.written.load(Relaxed) + self.builder.argument_bytes;
        let [input_tokens, output_tokens] = [request_bytes, written].map(|bytes| bytes.div_ceil(4) as u64);
        let estimate = Usage { input_tokens, output_tokens, cost_usd, estimated: true, ..Usage::default() };
        let has_answered = written > 0 || self.builder.finish.is_some();
        let usage = reported.filter(|usage| usage.input_tokens > 0).or(has_answered.then_some(estimate))?;
        Some(self.priced(usage))
    }

    fn priced(&self, usage: Usage) -> Usage {
        Usage { cost_usd: usage.cost_usd.or_else(|| self.model.price.as_ref()?.of(&usage)), ..usage }
    }

    /// Ends the exchange.
    pub fn reply(&mut self) -> Result<Reply, Failure> {
        self.builder.reply(&mut *self.decoder, self.model)
    }

    async fn read(&mut self, response: &mut Response) -> Result<(), Failure> {
        let (idle, mut sse_decoder) = (self.model.retry.idle, SseDecoder::default());
        let (mut total, mut last_content) = (0, Instant::now());
        while !self.builder.is_done {
            let is_whole = self.builder.finish.is_some();
            let patience = if is_whole { idle.min(EPILOGUE) } else { idle * KEEP_ALIVE_ROUNDS };
            let deadline = (Instant::now() + idle).min(last_content + patience);
            let (frames, is_end) = match timeout_at(deadline, response.chunk()).await {
                Ok(Ok(Some(chunk))) => {
                    total += chunk.len();
                    (sse_decoder.push(&chunk), false)
                }
                Ok(Ok(None)) => (sse_decoder.finish(), true),
                // Only the token counts can be missing.
                _ if is_whole => break,
                Ok(Err(error)) => return Err(broken(&root_cause(&error))),
                Err(_) => return Err(self.silence()),
            };
            for frame in frames {
                if self.take(frame)? {
                    last_content = Instant::now();
                }
                // Events that arrived together must not keep the front ends from showing them.
                tokio::task::coop::consume_budget().await;
            }
            if total > MAX_STREAM_BYTES {
                return Err(broken(&format!("it passed {} MiB", MAX_STREAM_BYTES >> 20)));
            }
            if is_end {
                break;
            }
        }
        Ok(())
    }

    /// Returns whether the frame was more than a keep-alive.
    fn take(&mut self, frame: Frame) -> Result<bool, Failure> {
        let Frame::Data(data) = frame else { return Ok(false) };
        if self.builder.is_done || (data.len() < 32 && data.contains("\"ping\"")) {
            return Ok(false);
        }
        if data.trim_start().starts_with('<') {
            return Err(self.endpoint.wrong_address());
        }
        (self.observe)(Progress::Heard);
        let was_whole = self.builder.finish.is_some();
        let watch = || self.watch.lock().unwrap_or_else(PoisonError::into_inner);
        let observe = |progress: Progress| {
            if let Progress::Text(piece) | Progress::Thinking(piece) = progress {
                self.written.fetch_add(piece.len(), Relaxed);
            }
            if let Progress::Text(piece) = progress {
                watch().hear(piece);
            }
            (self.observe)(progress);
        };
        match self.builder.push(&data, &mut *self.decoder, &observe) {
            Err(_) if was_whole && !is_json(&data) => return Ok(false),
            taken => taken?,
        }
        watch().verdict().map_or(Ok(true), |why| {
            Err(Failure::transient(format!("the model's reply was stopped because {why}"))
                .caused_by(Cause::Degenerate))
        })
    }

    fn silence(&self) -> Failure {
        let seconds = self.model.retry.idle.as_secs();
        Failure::transient(format!("the model sent nothing for {seconds} s (retry.idle_seconds)"))
            .with_scope(FailureScope::Silence)
    }
}

fn broken(cause: &str) -> Failure {
    Failure::transient(format!("the model's reply broke off: {cause}"))
}
