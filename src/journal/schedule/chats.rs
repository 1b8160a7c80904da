//! The queries on chats: the events that have come, the messages that were sent, and which session each chat belongs to.

use rusqlite::params;

use super::ScheduleTx;
use crate::journal::Result;
use crate::messages::{
    ChannelKind, ChatAddress, Pairing, SentChatMessage, SessionId, StoredChatEvent, Timestamp,
};

impl ScheduleTx<'_> {
    pub fn chat_cursor(&self, channel: ChannelKind) -> Result<Option<String>> {
        self.channel_field(channel, "cursor")
    }

    pub fn put_chat_cursor(&self, channel: ChannelKind, cursor: Option<&str>) -> Result<()> {
        self.update_channel(channel, "cursor = ?2", &cursor)
    }

    /// Returns why the channel does not work, if it does not.
    pub fn chat_problem(&self, channel: ChannelKind) -> Result<Option<String>> {
        self.channel_field(channel, "problem")
    }

    pub fn put_chat_problem(&self, channel: ChannelKind, problem: Option<&str>) -> Result<()> {
        self.update_channel(channel, "problem = ?2, is_told = is_told AND ?2 IS NOT NULL", &problem)
    }

    /// Records that the user is told of the channel's problem. Returns false if they have been since it last worked.
    pub fn claim_chat_alert(&self, channel: ChannelKind) -> Result<bool> {
        Ok(self.execute(
            "UPDATE chat_channels SET is_told = 1 WHERE channel = ? AND NOT is_told",
            [channel.name()],
        )? > 0)
    }

    pub fn last_sent_to(&self, channel: ChannelKind) -> Result<Timestamp> {
        Ok(self.channel_field(channel, "last_sent")?.unwrap_or_default())
    }

    pub fn put_last_sent_to(&self, channel: ChannelKind, now: Timestamp) -> Result<()> {
        self.update_channel(channel, "last_sent = ?2", &now.0)
    }

    /// Removes what belongs to a channel's bot, since another bot has other chats and another cursor.
    pub fn forget_channel(&self, channel: ChannelKind) -> Result<()> {
        for table in ["chat_channels", "chat_events", "chat_sessions", "chat_messages", "chat_requests"] {
            self.execute(&format!("DELETE FROM {table} WHERE channel = ?"), [channel.name()])?;
        }
        self.execute("DELETE FROM outbox WHERE lane = ? AND due IS NOT NULL", [channel.name()]).map(drop)
    }

    /// Stores an event, unless it has come before.
    pub fn add_chat_event(&self, stored: &StoredChatEvent) -> Result<()> {
        let values = params![
            stored.event.from.channel.name(),
            stored.event.id,
            stored.at.0,
            serde_json::to_string(stored)?
        ];
        self.execute("INSERT INTO chat_events VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", values).map(drop)
    }

    /// Records that a notice is given. Returns false if it has been within the time for which events are remembered.
    pub fn claim_chat_notice(&self, channel: ChannelKind, name: &str, now: Timestamp) -> Result<bool> {
        let statement = "INSERT INTO chat_events VALUES (?, 'notice ' || ?, ?, NULL) ON CONFLICT DO NOTHING";
        Ok(self.execute(statement, params![channel.name(), name, now.0])? > 0)
    }

    pub fn has_chat_event(&self, channel: ChannelKind, id: &str) -> Result<bool> {
        Ok(self
            .0
            .prepare_cached("SELECT 1 FROM chat_events WHERE channel = ? AND id = ?")?
            .exists([channel.name(), id])?)
    }

    /// Returns the oldest event that has not been handled.
    pub fn next_chat_event(&self, channel: ChannelKind) -> Result<Option<StoredChatEvent>> {
        let query = "SELECT body FROM chat_events INDEXED BY unhandled_chat_events
                     WHERE channel = ? AND body IS NOT NULL AND json_valid(body) ORDER BY rowid LIMIT 1";
        self.query_one(query, [channel.name()])
    }

    /// Stores how far an event has come. Of one that is handled, only the id is kept.
    pub fn update_chat_event(&self, stored: &StoredChatEvent, is_handled: bool) -> Result<()> {
        let body = (!is_handled).then(|| serde_json::to_string(stored)).transpose()?;
        let values = params![body, stored.event.from.channel.name(), stored.event.id];
        self.execute("UPDATE chat_events SET body = ? WHERE channel = ? AND id = ?", values).map(drop)
    }

    pub fn forget_chat_events_before(&self, time: Timestamp) -> Result<()> {
        self.execute("DELETE FROM chat_events WHERE at < ? AND body IS NULL", [time.0]).map(drop)
    }

    /// Returns the session that the messages of a chat or a thread go to.
    pub fn session_of_chat(&self, address: &ChatAddress) -> Result<Option<SessionId>> {
        let query = "SELECT json_quote(session) FROM chat_sessions WHERE channel = ? AND chat = ? AND thread = ? ORDER BY rowid DESC LIMIT 1";
        self.query_one(query, place_of(address))
    }

    /// Returns the chat in which a session answers.
    pub fn chat_of_session(&self, session: &SessionId) -> Result<Option<ChatAddress>> {
        self.query_one(
            "SELECT body FROM chat_sessions WHERE session = ? ORDER BY rowid DESC LIMIT 1",
            [session.as_str()],
        )
    }

    pub fn link_chat(&self, session: &SessionId, address: &ChatAddress) -> Result<()> {
        let [channel, chat, thread] = place_of(address);
        let values = [session.as_str(), channel, chat, thread, &serde_json::to_string(address)?];
        self.execute("REPLACE INTO chat_sessions VALUES (?, ?, ?, ?, ?)", values).map(drop)
    }

    /// Stores a message that has been sent, if it is about a session that exists or is a job's alert.
    pub fn add_chat_message(&self, message: &SentChatMessage) -> Result<()> {
        let [channel, chat, _] = place_of(&message.to);
        let request = message.request.as_ref().map(|(request, _)| request);
        let values = params![
            channel,
            chat,
            message.id,
            message.session.as_str(),
            request,
            serde_json::to_string(message)?,
            message.alert.is_some()
        ];
        self.execute(
            "REPLACE INTO chat_messages SELECT ?1, ?2, ?3, id, ?5, ?6
             FROM (SELECT 1) LEFT JOIN sessions ON id = ?4 WHERE id IS NOT NULL OR ?7",
            values,
        )
        .map(drop)
    }

    pub fn chat_message(&self, address: &ChatAddress, id: &str) -> Result<Option<SentChatMessage>> {
        let [channel, chat, _] = place_of(address);
        self.query_one(
            "SELECT body FROM chat_messages WHERE channel = ? AND chat = ? AND message = ?",
            [channel, chat, id],
        )
    }

    /// Returns the last message that had been sent to a chat by this time.
    pub fn last_chat_message(
        &self,
        address: &ChatAddress,
        time: Timestamp,
    ) -> Result<Option<SentChatMessage>> {
        let [channel, chat, _] = place_of(address);
        let query = "SELECT body FROM chat_messages WHERE channel = ? AND chat = ? AND body ->> 'at' <= ? ORDER BY rowid DESC LIMIT 1";
        self.query_one(query, params![channel, chat, time.0])
    }

    /// Returns the messages that still show a request as open.
    pub fn messages_with_buttons(&self, channel: ChannelKind) -> Result<Vec<SentChatMessage>> {
        self.query_all(
            "SELECT body FROM chat_messages WHERE channel = ? AND open_request IS NOT NULL",
            [channel.name()],
        )
    }

    pub fn close_chat_message(&self, message: &SentChatMessage) -> Result<()> {
        let [channel, chat, _] = place_of(&message.to);
        let statement =
            "UPDATE chat_messages SET open_request = NULL WHERE channel = ? AND chat = ? AND message = ?";
        self.execute(statement, [channel, chat, &message.id]).map(drop)
    }

    /// Returns the items of the inbox that have been posted to the channel.
    pub fn posted_requests(&self, channel: ChannelKind) -> Result<Vec<String>> {
        self.query_all("SELECT json_quote(request) FROM chat_requests WHERE channel = ?", [channel.name()])
    }

    pub fn add_posted_request(&self, channel: ChannelKind, request: &str) -> Result<()> {
        self.execute("REPLACE INTO chat_requests VALUES (?, ?)", [channel.name(), request]).map(drop)
    }

    /// Forgets a request that is no longer open, and withdraws its messages that have not been sent yet.
    pub fn remove_posted_request(&self, channel: ChannelKind, request: &str) -> Result<()> {
        let unsent = "DELETE FROM outbox WHERE lane = ? AND due IS NOT NULL AND json_valid(body)
                      AND body ->> '$.letter.chat_form.request.request' = ?";
        self.execute(unsent, [channel.name(), request])?;
        self.execute("DELETE FROM chat_requests WHERE channel = ? AND request = ?", [channel.name(), request])
            .map(drop)
    }

    /// Returns the pairings whose codes have not expired.
    pub fn pairings(&self, now: Timestamp) -> Result<Vec<Pairing>> {
        self.query_all("SELECT body FROM chat_pairings WHERE expires > ? ORDER BY rowid", [now.0])
    }

    pub fn add_pairing(&self, pairing: &Pairing, now: Timestamp, expires: Timestamp) -> Result<()> {
        self.execute("DELETE FROM chat_pairings WHERE expires <= ?", [now.0])?;
        self.execute(
            "INSERT INTO chat_pairings VALUES (?, ?, ?)",
            params![pairing.code, expires.0, serde_json::to_string(pairing)?],
        )
        .map(drop)
    }

    pub fn remove_pairing(&self, code: &str) -> Result<()> {
        self.execute("DELETE FROM chat_pairings WHERE code = ?", [code]).map(drop)
    }

    fn channel_field<T: serde::de::DeserializeOwned>(
        &self,
        channel: ChannelKind,
        field: &str,
    ) -> Result<Option<T>> {
        self.query_one(
            &format!(
                "SELECT json_quote({field}) FROM chat_channels WHERE channel = ? AND {field} IS NOT NULL"
            ),
            [channel.name()],
        )
    }

    /// Runs these assignments, in which `?2` is the value, on the channel's row.
    fn update_channel(
        &self,
        channel: ChannelKind,
        assignments: &str,
        value: &dyn rusqlite::ToSql,
    ) -> Result<()> {
        self.execute(
            "INSERT INTO chat_channels (channel) VALUES (?) ON CONFLICT DO NOTHING",
            [channel.name()],
        )?;
        self.execute(
            &format!("UPDATE chat_channels SET {assignments} WHERE channel = ?1"),
            params![channel.name(), value],
        )
        .map(drop)
    }
}

fn place_of(address: &ChatAddress) -> [&str; 3] {
    [
        address.channel.name(),
        address.chat.as_deref().unwrap_or_default(),
        address.thread.as_deref().unwrap_or_default(),
    ]
}
