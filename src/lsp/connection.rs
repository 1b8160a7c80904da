//! Speaks JSON-RPC with one language server's process, and answers the server's own requests.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

use crate::messages::text::{one_line, tail};
use crate::sandbox::{Output, Process};

const MAX_MESSAGE_BYTES: usize = 64 << 20;
const MAX_HEADER_BYTES: usize = 4 << 10;
/// The errors with which a server asks for a request to be sent again.
const RETRY_CODES: [i64; 2] = [-32801, -32802];
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// The error of a connection that cannot be used any more. It completes a sentence about the server.
pub struct Lost(pub String);

pub struct Connection {
    process: Process,
    stream: UnixStream,
    unread: Vec<u8>,
    /// The end of what the process has printed on standard error.
    log: String,
    last_id: u64,
    settings: Value,
    /// The tokens of the work that the server has begun and not ended, such as loading the project.
    work: HashSet<String>,
    /// The latest diagnostics that the server has sent for each document, as the parameters of their message.
    pub published: HashMap<String, Value>,
}

impl Connection {
    pub fn new(process: Process, stream: UnixStream, settings: Value) -> Self {
        Self {
            process,
            stream,
            unread: Vec::new(),
            log: String::new(),
            last_id: 0,
            settings,
            work: HashSet::new(),
            published: HashMap::new(),
        }
    }

    pub async fn notify(&mut self, method: &str, params: Value) -> Result<(), Lost> {
        self.send(json!({"jsonrpc": "2.0", "method": method, "params": params})).await
    }

    /// Returns the result of a request, or the server's words for refusing it.
    pub async fn request(&mut self, method: &str, params: Value) -> Result<Result<Value, String>, Lost> {
        loop {
            self.last_id += 1;
            let id = self.last_id;
            self.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})).await?;
            let mut response = loop {
                let message = self.receive().await?;
                if message["id"] == id && message.get("method").is_none() {
                    break message;
                }
                self.handle(message).await?;
            };
            match response["error"]["code"].as_i64() {
                None => return Ok(Ok(response.get_mut("result").map(Value::take).unwrap_or_default())),
                Some(code) if RETRY_CODES.contains(&code) => sleep(RETRY_PAUSE).await,
                Some(_) => {
                    return Ok(Err(one_line(response["error"]["message"].as_str().unwrap_or_default(), 300)));
                }
            }
        }
    }

    /// Handles messages until the server has no work under way, and has been silent for this long.
    pub async fn settle(&mut self, silence: Duration) -> Result<(), Lost> {
        while self.handle_next(if self.work.is_empty() { silence } else { Duration::MAX }).await? {}
        Ok(())
    }

    /// Handles the next message, and returns whether one came within this time.
    pub async fn handle_next(&mut self, patience: Duration) -> Result<bool, Lost> {
        let Ok(message) = timeout(patience, self.receive()).await else { return Ok(false) };
        self.handle(message?).await.map(|()| true)
    }

    /// Returns the next message. This is cancel-safe.
    pub async fn receive(&mut self) -> Result<Value, Lost> {
        let mut is_open = true;
        loop {
            if let Some(message) = take_message(&mut self.unread)? {
                return Ok(message);
            }
            self.unread.reserve(MAX_HEADER_BYTES);
            tokio::select! {
                read = self.stream.read_buf(&mut self.unread), if is_open => is_open = matches!(read, Ok(1..)),
                output = self.process.next() => match output {
                    Output::Printed(_, bytes) => {
                        self.log = tail(&format!("{}{}", self.log, String::from_utf8_lossy(&bytes)), 300).to_owned();
                    }
                    Output::Ended { exit, .. } => return Err(Lost(format!("has ended ({exit}) {}", one_line(&self.log, 300)))),
                },
            }
        }
    }

    /// Takes in a notification, or answers a request. A server stalls if its requests get no answer.
    pub async fn handle(&mut self, mut message: Value) -> Result<(), Lost> {
        let params = message.get_mut("params").map(Value::take).unwrap_or_default();
        let result = match message["method"].as_str() {
            None => return Ok(()),
            Some("textDocument/publishDiagnostics") => {
                self.published.insert(super::normal_uri(params["uri"].as_str().unwrap_or_default()), params);
                return Ok(());
            }
            Some("$/progress") => {
                match params["value"]["kind"].as_str() {
                    Some("begin") => _ = self.work.insert(params["token"].to_string()),
                    Some("end") => _ = self.work.remove(&params["token"].to_string()),
                    _ => {}
                }
                return Ok(());
            }
            Some("workspace/configuration") => {
                let section = |item: &Value| {
                    let keys = item["section"].as_str().into_iter().flat_map(|section| section.split('.'));
                    keys.fold(&self.settings, |value, key| &value[key]).clone()
                };
                params["items"].as_array().into_iter().flatten().map(section).collect()
            }
            Some(_) => Value::Null,
        };
        match message.get("id") {
            Some(id) => self.send(json!({"jsonrpc": "2.0", "id": id, "result": result})).await,
            None => Ok(()),
        }
    }

    async fn send(&mut self, message: Value) -> Result<(), Lost> {
        let body = message.to_string();
        let frame = format!("Content-Length: {}\r\n\r\n{body}", body.len());
        if self.stream.write_all(frame.as_bytes()).await.is_err() {
            // The process is ending, and its last words say why.
            loop {
                self.receive().await?;
            }
        }
        Ok(())
    }
}

/// Takes the first message out of `bytes`, if it is whole.
pub fn take_message(bytes: &mut Vec<u8>) -> Result<Option<Value>, Lost> {
    let malformed =
        || Lost("has sent something that is no message of the protocol, or is over 64 MiB".to_owned());
    let Some(header_end) = memchr::memmem::find(bytes, b"\r\n\r\n") else {
        return if bytes.len() > MAX_HEADER_BYTES { Err(malformed()) } else { Ok(None) };
    };
    let header = String::from_utf8_lossy(&bytes[..header_end]).to_lowercase();
    let length =
        header.lines().find_map(|line| line.strip_prefix("content-length:")?.trim().parse::<usize>().ok());
    let start = header_end + 4;
    let end = start + length.filter(|length| *length <= MAX_MESSAGE_BYTES).ok_or_else(malformed)?;
    let Some(body) = bytes.get(start..end) else { return Ok(None) };
    let message = serde_json::from_slice(body).map_err(|_| malformed())?;
    bytes.drain(..end);
    Ok(Some(message))
}
