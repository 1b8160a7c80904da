//! A JSON-RPC peer on the binary's standard input and output: an editor, or an agent that calls the MCP server.

use std::io::Write;
use std::process::{ChildStdin, Stdio};

use serde_json::{Value, json};

use super::{Rig, Running, wait_for};

pub struct Peer {
    pub process: Running,
    input: Option<ChildStdin>,
    next_id: u64,
}

impl Rig {
    pub fn peer(&self, args: &[&str]) -> Peer {
        let mut process = Running::start(self.command(args).stdin(Stdio::piped()));
        Peer { input: process.take_input(), process, next_id: 0 }
    }

    /// An editor with these capabilities that has said hello.
    pub fn editor_with(&self, capabilities: Value) -> Peer {
        let mut editor = self.peer(&["acp"]);
        editor.ask("initialize", json!({"protocolVersion": 1, "clientCapabilities": capabilities}));
        editor
    }

    pub fn editor(&self) -> Peer {
        self.editor_with(json!({}))
    }

    /// A client of `hakase mcp serve` that has said hello.
    pub fn mcp_client(&self) -> Peer {
        let mut client = self.peer(&["mcp", "serve"]);
        let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
        client.ask("initialize", hello);
        client.notify("notifications/initialized", json!({}));
        client
    }
}

impl Peer {
    pub fn write_line(&mut self, line: impl AsRef<[u8]>) {
        self.input.as_mut().unwrap().write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
    }

    /// Sends a request, and returns its id.
    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.next_id += 1;
        self.write_line(
            json!({"jsonrpc": "2.0", "id": self.next_id, "method": method, "params": params}).to_string(),
        );
        self.next_id
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.write_line(json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string());
    }

    pub fn respond(&mut self, request: &Value, result: Value) {
        self.write_line(json!({"jsonrpc": "2.0", "id": request["id"], "result": result}).to_string());
    }

    /// Returns all that has come. Anything on standard output that is not JSON-RPC fails the test.
    pub fn messages(&self) -> Vec<Value> {
        let printed = self.process.printed().out;
        let lines = printed.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let messages: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(messages.iter().all(|message| message["jsonrpc"] == "2.0"));
        messages
    }

    #[track_caller]
    pub fn wait_for(&self, what: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || self.messages().iter().any(&is_wanted));
        self.messages().into_iter().find(is_wanted).unwrap()
    }

    #[track_caller]
    pub fn request(&self, method: &str) -> Value {
        self.wait_for(method, |message| message["method"] == method)
    }

    #[track_caller]
    pub fn response(&self, id: u64) -> Value {
        self.wait_for("a response", |message| message["id"] == id && message["method"].is_null())
    }

    #[track_caller]
    pub fn result(&self, id: u64) -> Value {
        let response = self.response(id);
        assert!(response["error"].is_null(), "{response}");
        response["result"].clone()
    }

    #[track_caller]
    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.result(id)
    }

    /// Returns the code and the message with which a request fails.
    #[track_caller]
    pub fn error(&mut self, method: &str, params: Value) -> (i64, String) {
        let id = self.send(method, params);
        let response = self.response(id);
        let error = &response["error"];
        assert!(error.is_object(), "{response}");
        (error["code"].as_i64().unwrap(), error["message"].as_str().unwrap().to_owned())
    }

    /// Closes the connection, after which the process must exit by itself.
    #[track_caller]
    pub fn hang_up(mut self) {
        self.input = None;
        self.process.finish(0);
    }
}
