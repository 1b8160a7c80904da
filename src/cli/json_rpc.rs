//! Carries JSON-RPC messages on standard input and output, one on each line.
//!
//! A line that is too long or is not JSON is answered here, so a front end gets only JSON and its connection goes on.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::mpsc::{self, Receiver, Sender, WeakSender};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::messages::text::size;

/// This leaves room for the images that one prompt may have.
const MAX_MESSAGE_BYTES: u64 = 32 << 20;
const MESSAGES_QUEUED: usize = 16;
/// The time that the peer has to read the last messages.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;

/// What an error has as its `id` if that of the request cannot be read.
#[derive(Clone, Copy, PartialEq)]
pub enum UnknownId {
    Null,
    /// MCP allows no null there.
    Omitted,
}

/// Runs a front end on the lines that come in and a sender of those that go out.
///
/// Standard input becomes empty and standard output becomes standard error, so that nothing else in this process or its
/// children can take a message or add to one.
pub async fn serve<T>(
    unknown_id: UnknownId,
    front_end: impl AsyncFnOnce(Receiver<String>, Sender<String>) -> T,
) -> io::Result<T> {
    let input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    rustix::stdio::dup2_stdout(io::stderr())?;

    let (received, incoming) = mpsc::channel(MESSAGES_QUEUED);
    let (outgoing, mut to_write) = mpsc::channel::<String>(MESSAGES_QUEUED);
    let (is_writing, has_written) = oneshot::channel::<()>();
    let reader = Reader { input: BufReader::new(input), received, errors: outgoing.downgrade(), unknown_id };
    thread::Builder::new().name("json-rpc-in".to_owned()).spawn(|| reader.run())?;
    thread::Builder::new().name("json-rpc-out".to_owned()).spawn(move || {
        let _is_writing = is_writing;
        while let Some(line) = to_write.blocking_recv()
            && output.write_all((line + "\n").as_bytes()).is_ok()
        {}
    })?;
    let result = front_end(incoming, outgoing).await;
    let _ = timeout(FLUSH_TIMEOUT, has_written).await;
    Ok(result)
}

struct Reader {
    input: BufReader<File>,
    received: Sender<String>,
    errors: WeakSender<String>,
    unknown_id: UnknownId,
}

/// The fields by which a request that is too long can still be answered.
#[derive(Deserialize)]
struct RequestHead {
    id: Value,
    #[serde(rename = "method")]
    _method: IgnoredAny,
}

impl Reader {
    /// Reads until the input ends, or the front end has gone.
    fn run(mut self) -> Option<()> {
        loop {
            let mut line = Vec::new();
            let length = self.input.by_ref().take(MAX_MESSAGE_BYTES + 1).read_until(b'\n', &mut line).ok()?;
            if length == 0 {
                return None;
            } else if length as u64 > MAX_MESSAGE_BYTES && !line.ends_with(b"\n") {
                self.refuse_long_line(&line)?;
                continue;
            }
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            let parsed = str::from_utf8(line).map_err(|error| error.to_string()).and_then(|text| {
                serde_json::from_str::<IgnoredAny>(text).map(|_| text).map_err(|error| error.to_string())
            });
            match parsed {
                Ok(text) => self.received.blocking_send(text.to_owned()).ok()?,
                Err(_) if line.is_empty() => {}
                Err(cause) => {
                    self.refuse(None, PARSE_ERROR, &format!("each line must be one JSON message: {cause}"))?
                }
            }
        }
    }

    /// Reads the rest of a line without keeping it, and answers its request with an error.
    fn refuse_long_line(&mut self, start: &[u8]) -> Option<()> {
        let mut line = BufReader::new(start.chain(RestOfLine { input: &mut self.input, has_ended: false }));
        let head = serde_json::from_reader::<_, RequestHead>(&mut line).ok();
        io::copy(&mut line, &mut io::sink()).ok()?;
        let id = head.map(|head| head.id).filter(|id| id.is_string() || id.is_i64());
        let limit = size(MAX_MESSAGE_BYTES);
        self.refuse(
            id,
            INVALID_REQUEST,
            &format!("a message has at most {limit}; put a long text in a file, and name that"),
        )
    }

    fn refuse(&self, id: Option<Value>, code: i32, message: &str) -> Option<()> {
        let mut response = json!({"jsonrpc": "2.0", "error": {"code": code, "message": message}});
        if id.is_some() || self.unknown_id == UnknownId::Null {
            response["id"] = id.unwrap_or_default();
        }
        self.errors.upgrade()?.blocking_send(response.to_string()).ok()
    }
}

/// Reads up to and including the next line break.
struct RestOfLine<'a> {
    input: &'a mut BufReader<File>,
    has_ended: bool,
}

impl Read for RestOfLine<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.has_ended {
            return Ok(0);
        }
        let mut available =
            self.input.fill_buf()?.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
        let length = available.read(buffer)?;
        self.input.consume(length);
        self.has_ended = buffer[..length].ends_with(b"\n");
        Ok(length)
    }
}
