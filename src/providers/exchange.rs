//! Sends one request and reads the stream that answers it, within limits on silence and size.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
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

/// The limit on a stream's size. It is far more than any reply, and keeps a server that never stops from
/// filling the memory.
const MAX_STREAM_BYTES: usize = 128 << 20;
/// A server that sends nothing but keep-alives gets this many times `retry.idle_seconds`.
const KEEP_ALIVE_FACTOR: u32 = 4;
/// How long to wait for the token counts after a reply is complete.
const USAGE_TIMEOUT: Duration = Duration::from_secs(2);

/// The requests for one reply. There is one request, unless Gemini asks for the reply to be continued.
pub struct Exchange<'a> {
    endpoint: Endpoint<'a>,
    url: Url,
    model: &'a ModelConfig,
    observe: Observer<'a>,
    decoder: Box<dyn Decoder>,
    builder: ReplyBuilder,
    loop_guard: Mutex<LoopGuardState>,
    /// The number of bytes of text and thinking that have arrived.
    output_bytes: AtomicUsize,
    /// The usage of the earlier parts of a continued reply.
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
            loop_guard: LoopGuardState::new(model.loop_guard).into(),
            output_bytes: AtomicUsize::new(0),
            earlier_parts: Vec::new(),
        }
    }

    /// Sends a request and reads its stream. Returns the continuation token, if the server holds back the
    /// rest of the reply.
    pub async fn send(&mut self, body: Bytes) -> Result<Option<String>, Failure> {
        tracing::debug!(model = self.model.name, bytes = body.len(), "model call");
        (self.observe)(Progress::Sent);
        let response = timeout(self.model.retry.idle, self.endpoint.call(self.url.clone(), body)).await;
        let mut response = response.map_err(|_| self.idle_failure())??;
        (self.observe)(Progress::Accepted);

        self.builder.finish = None;
        self.earlier_parts.extend(self.builder.usage.take());
        self.read(&mut response).await?;
        // Reading to the end lets the connection be used again, which saves a handshake on each step.
        tokio::spawn(timeout(Duration::from_secs(1), read_body(response, 64 * 1024)));
        Ok(self.builder.continuation.take())
    }

    /// Returns the usage that the server reported, or else an estimate, since a budget must hold even if the
    /// server counts nothing. Returns `None` if the model has written nothing.
    pub fn usage(&self, request_bytes: usize) -> Option<Usage> {
        let parts = || self.earlier_parts.iter().copied().chain(self.builder.usage);
        // The conversation is as long as the first part's input. The later parts read it again, and that is paid for.
        for later_part in parts().skip(1) {
            let usage = self.priced(Usage { output_tokens: 0, ..later_part });
            (self.observe)(Progress::Wasted { model: &self.model.name, usage });
        }
        let output_tokens = parts().map(|part| part.output_tokens).fold(0, u64::saturating_add);
        let reported = parts().next().map(|first| Usage { output_tokens, ..first });
        let cost_usd = reported.and_then(|usage| usage.cost_usd);
        let output_bytes = self.output_bytes.load(Relaxed) + self.builder.argument_bytes;
        let [input_tokens, output_tokens] =
            [request_bytes, output_bytes].map(|bytes| bytes.div_ceil(4) as u64);
        let estimate = Usage { input_tokens, output_tokens, cost_usd, estimated: true, ..Usage::default() };
        let has_answered = output_bytes > 0 || self.builder.finish.is_some();
        let usage = reported.filter(|usage| usage.input_tokens > 0).or(has_answered.then_some(estimate))?;
        Some(self.priced(usage))
    }

    fn priced(&self, usage: Usage) -> Usage {
        Usage { cost_usd: usage.cost_usd.or_else(|| self.model.price.as_ref()?.cost_of(&usage)), ..usage }
    }

    /// Ends the exchange, and returns the reply that it has collected.
    pub fn reply(&mut self) -> Result<Reply, Failure> {
        self.builder.reply(&mut *self.decoder, self.model)
    }

    async fn read(&mut self, response: &mut Response) -> Result<(), Failure> {
        let idle = self.model.retry.idle;
        let mut sse_decoder = SseDecoder::default();
        let mut total = 0;
        let mut last_content = Instant::now();
        while !self.builder.is_done {
            let is_complete = self.builder.finish.is_some();
            let max_wait = if is_complete { idle.min(USAGE_TIMEOUT) } else { idle * KEEP_ALIVE_FACTOR };
            let deadline = (Instant::now() + idle).min(last_content + max_wait);
            let (frames, is_end) = match timeout_at(deadline, response.chunk()).await {
                Ok(Ok(Some(chunk))) => {
                    total += chunk.len();
                    (sse_decoder.push(&chunk), false)
                }
                Ok(Ok(None)) => (sse_decoder.finish(), true),
                // Only the token counts can be missing.
                _ if is_complete => break,
                Ok(Err(error)) => return Err(broken_stream(&root_cause(&error))),
                Err(_) => return Err(self.idle_failure()),
            };
            for frame in frames {
                if self.handle_frame(frame)? {
                    last_content = Instant::now();
                }
                // Events that arrived together must not keep the front ends from showing them.
                tokio::task::coop::consume_budget().await;
            }
            if total > MAX_STREAM_BYTES {
                return Err(broken_stream(&format!("it passed {} MiB", MAX_STREAM_BYTES >> 20)));
            }
            if is_end {
                break;
            }
        }
        Ok(())
    }

    /// Passes a frame to the decoder. Returns whether the frame was more than a keep-alive.
    fn handle_frame(&mut self, frame: Frame) -> Result<bool, Failure> {
        let Frame::Data(data) = frame else { return Ok(false) };
        if self.builder.is_done || (data.len() < 32 && data.contains("\"ping\"")) {
            return Ok(false);
        }
        if data.trim_start().starts_with('<') {
            return Err(self.endpoint.wrong_address());
        }
        (self.observe)(Progress::ChunkReceived);
        let was_complete = self.builder.finish.is_some();
        let observe = |progress: Progress| {
            if let Progress::Text(piece) | Progress::Thinking(piece) = progress {
                self.output_bytes.fetch_add(piece.len(), Relaxed);
            }
            if let Progress::Text(piece) = progress {
                self.loop_guard.lock().push(piece);
            }
            (self.observe)(progress);
        };
        match self.builder.push(&data, &mut *self.decoder, &observe) {
            Err(_) if was_complete && !is_json(&data) => return Ok(false),
            result => result?,
        }
        match self.loop_guard.lock().verdict() {
            Some(why) => Err(Failure::transient(format!("the model's reply was stopped because {why}"))
                .caused_by(Cause::Degenerate)),
            None => Ok(true),
        }
    }

    fn idle_failure(&self) -> Failure {
        let seconds = self.model.retry.idle.as_secs();
        Failure::transient(format!("the model sent nothing for {seconds} s (retry.idle_seconds)"))
            .with_scope(FailureScope::Silence)
    }
}

fn broken_stream(cause: &str) -> Failure {
    Failure::transient(format!("the model's reply broke off: {cause}"))
}
