-- Format 6 adds the keys of requests, waits, jobs that watch or take items, and chats.

-- Both `key` and `content` are digests: of the sender's key, and of what it asked for.
CREATE TABLE request_keys (
    key     TEXT PRIMARY KEY,
    content TEXT NOT NULL,
    session TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE
) WITHOUT ROWID;
CREATE INDEX request_keys_of_session ON request_keys (session);

-- This is 1 while a session sleeps in `wait_for`. Its `due` is then the time of its next check, which needs no run.
ALTER TABLE wards ADD COLUMN is_sleeping INTEGER NOT NULL DEFAULT 0;
DROP INDEX wards_by_due;
CREATE INDEX wards_by_due ON wards (is_sleeping, due) WHERE due IS NOT NULL;

-- What a job's watch gave for the last run that succeeded, and what it gave for the run that is under way.
CREATE TABLE watched (
    job     TEXT PRIMARY KEY REFERENCES cron_jobs (id) ON DELETE CASCADE,
    output  TEXT,
    session TEXT,
    pending TEXT
);

-- Each item that a job's command has printed or its webhook has received. `text` is NULL once the item needs no run.
CREATE TABLE job_items (
    job     TEXT NOT NULL REFERENCES cron_jobs (id) ON DELETE CASCADE,
    key     TEXT NOT NULL,
    text    TEXT,
    session TEXT,
    UNIQUE (job, key)
);
CREATE INDEX queued_job_items ON job_items (job) WHERE session IS NULL AND text IS NOT NULL;
CREATE INDEX job_items_by_session ON job_items (session) WHERE session IS NOT NULL;

-- The pending items of one lane are sent one after another, in order. Each chat channel is a lane.
ALTER TABLE outbox ADD COLUMN lane TEXT;
CREATE INDEX outbox_by_lane ON outbox (lane) WHERE due IS NOT NULL;

CREATE TABLE chat_channels (
    channel   TEXT PRIMARY KEY,
    -- The service's own mark of how far its events have been stored.
    cursor    TEXT,
    -- Why the channel does not work, and whether the user has been told.
    problem   TEXT,
    is_told   INTEGER NOT NULL DEFAULT 0,
    last_sent INTEGER NOT NULL DEFAULT 0
);

-- Each row is a `StoredChatEvent`, under the service's own id. `body` is NULL once the event has been handled.
CREATE TABLE chat_events (
    channel TEXT NOT NULL,
    id      TEXT NOT NULL,
    at      INTEGER NOT NULL,
    body    TEXT,
    UNIQUE (channel, id)
);
CREATE INDEX unhandled_chat_events ON chat_events (channel) WHERE body IS NOT NULL;
CREATE INDEX chat_events_by_time ON chat_events (at);

-- The last row of a session is the chat in which it answers. The last row of a chat or a thread is the session that its
-- messages go to, which need not exist yet. `body` is a `ChatAddress`.
CREATE TABLE chat_sessions (
    session TEXT NOT NULL,
    channel TEXT NOT NULL,
    chat    TEXT NOT NULL,
    thread  TEXT NOT NULL,
    body    TEXT NOT NULL,
    UNIQUE (session, channel, chat, thread)
);
CREATE INDEX chat_sessions_by_chat ON chat_sessions (channel, chat, thread);

-- Each row is a `SentChatMessage`. `open_request` is the item of the inbox for which it still shows buttons.
CREATE TABLE chat_messages (
    channel      TEXT NOT NULL,
    chat         TEXT NOT NULL,
    message      TEXT NOT NULL,
    session      TEXT REFERENCES sessions (id) ON DELETE CASCADE,
    open_request TEXT,
    body         TEXT NOT NULL,
    UNIQUE (channel, chat, message)
);
CREATE INDEX chat_messages_of_session ON chat_messages (session);
CREATE INDEX chat_messages_with_buttons ON chat_messages (channel) WHERE open_request IS NOT NULL;

-- The items of the inbox that have been posted to a channel.
CREATE TABLE chat_requests (
    channel TEXT NOT NULL,
    request TEXT NOT NULL,
    PRIMARY KEY (channel, request)
) WITHOUT ROWID;

-- Each row is a `Pairing`.
CREATE TABLE chat_pairings (
    code    TEXT PRIMARY KEY,
    expires INTEGER NOT NULL,
    body    TEXT NOT NULL
);
