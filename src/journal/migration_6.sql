-- Format 6 adds the keys of requests, and decisions that were made over HTTP.

-- Both `key` and `content` are digests: of the sender's key, and of what it asked for.
CREATE TABLE request_keys (
    key     TEXT PRIMARY KEY,
    content TEXT NOT NULL,
    session TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE
) WITHOUT ROWID;
CREATE INDEX request_keys_of_session ON request_keys (session);
