//! An editor that drives `hakase acp`.

use super::*;

/// An editor with one open session.
pub struct Editor {
    pub peer: Peer,
    pub session: Value,
    /// The response to the request that opened the session.
    pub opened: Value,
}

impl Editor {
    pub fn new(rig: &Rig) -> Self {
        Self::with(rig, rig.editor(), json!([]))
    }

    pub fn with(rig: &Rig, mut peer: Peer, servers: Value) -> Self {
        let opened = peer.ask("session/new", json!({"cwd": rig.work, "mcpServers": servers}));
        Self { peer, session: opened["sessionId"].clone(), opened }
    }

    pub fn load(rig: &Rig, session: &Value) -> Self {
        let mut peer = rig.editor();
        let opened =
            peer.ask("session/load", json!({"sessionId": session, "cwd": rig.work, "mcpServers": []}));
        Self { peer, session: session.clone(), opened }
    }

    pub fn id(&self) -> &str {
        self.session.as_str().unwrap()
    }

    pub fn params(&self, text: &str) -> Value {
        json!({"sessionId": self.session, "prompt": [{"type": "text", "text": text}]})
    }

    pub fn send(&mut self, text: &str) -> u64 {
        self.peer.send("session/prompt", self.params(text))
    }

    /// Returns the reason why the turn has stopped.
    #[track_caller]
    pub fn prompt(&mut self, text: &str) -> Value {
        self.peer.ask("session/prompt", self.params(text))["stopReason"].clone()
    }

    pub fn set(&mut self, option: &str, value: &str) -> Value {
        self.peer.ask(
            "session/set_config_option",
            json!({"sessionId": self.session, "configId": option, "value": value}),
        )
    }

    pub fn cancel(&mut self) {
        self.peer.notify("session/cancel", json!({"sessionId": self.session}));
    }

    pub fn choose(&mut self, request: &Value, option: &str) {
        self.peer.respond(request, json!({"outcome": {"outcome": "selected", "optionId": option}}));
    }

    pub fn updates(&self, kind: &str) -> Vec<Value> {
        let updates = self.peer.messages().into_iter().map(|message| message["params"]["update"].clone());
        updates.filter(|update| update["sessionUpdate"] == kind).collect()
    }

    pub fn text(&self, kind: &str) -> String {
        self.updates(kind).iter().map(|update| update["content"]["text"].as_str().unwrap()).collect()
    }

    pub fn said(&self) -> String {
        self.text("agent_message_chunk")
    }

    #[track_caller]
    pub fn wait_until_said(&self, text: &str) {
        wait_for(text, || self.said().contains(text));
    }
}
