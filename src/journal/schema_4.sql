-- The journal's format 4, which is the first that was released. Never edit it: add a migration in schema.rs.
-- Times are milliseconds since 1970. Every `body` is JSON, and the columns beside it are what queries select by.

CREATE TABLE sessions (
    id        TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    title     TEXT NOT NULL,
    -- This follows the orchestrator's entries, so that a listing reads none of them.
    status    TEXT NOT NULL,
    created   INTEGER NOT NULL,
    updated   INTEGER NOT NULL,
    -- The last entry that has been added to the search index.
    searched  INTEGER NOT NULL DEFAULT 0,
    -- The entry that opened the session's latest turn.
    turn      INTEGER NOT NULL DEFAULT 0,
    -- This is 1 for a job's run once the job, or the job's record of that run, is removed. No daemon resumes it.
    is_orphan INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE INDEX unfinished_sessions ON sessions (updated) WHERE status IN ('running', 'interrupted', 'paused');

CREATE TABLE entries (
    id       INTEGER PRIMARY KEY,
    session  TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    seq      INTEGER NOT NULL,
    agent    TEXT NOT NULL,
    at       INTEGER NOT NULL,
    kind     TEXT NOT NULL,
    call     TEXT,
    -- The CRC-32 of the body.
    checksum INTEGER NOT NULL,
    body     TEXT NOT NULL
);
CREATE UNIQUE INDEX entries_in_order ON entries (session, seq);
CREATE INDEX entries_of_agent ON entries (session, agent, seq);
-- A call has at most one intent, one result and one report, whatever the Rust code does.
CREATE UNIQUE INDEX entries_of_call ON entries (session, call, kind) WHERE call IS NOT NULL;
-- This finds the few entries that are not part of a step, and costs a step nothing.
CREATE INDEX entries_between_steps ON entries (session, kind, seq)
    WHERE kind NOT IN ('replied', 'call_started', 'intent', 'call_finished');

-- Which sessions use which files in blobs/.
CREATE TABLE blobs (
    session TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    digest  TEXT NOT NULL,
    PRIMARY KEY (session, digest)
) WITHOUT ROWID;
CREATE INDEX users_of_blob ON blobs (digest);

-- The rowid is an entry's id. Trigrams also find text that is written without spaces.
CREATE VIRTUAL TABLE search USING fts5 (text, tokenize = 'trigram remove_diacritics 1');

-- Sums of the usage in the entries. A row outlives its session, so that deleting one does not refill the day's budget.
CREATE TABLE spending (
    session        TEXT NOT NULL,
    turn           INTEGER NOT NULL,
    agent          TEXT NOT NULL,
    model          TEXT NOT NULL,
    -- The date in the user's time zone.
    day            TEXT NOT NULL,
    steps          INTEGER NOT NULL,
    input_tokens   INTEGER NOT NULL,
    cached_tokens  INTEGER NOT NULL,
    output_tokens  INTEGER NOT NULL,
    cost_usd       REAL NOT NULL,
    unpriced_calls INTEGER NOT NULL,
    PRIMARY KEY (session, turn, agent, model, day)
) WITHOUT ROWID;
CREATE INDEX spending_of_day ON spending (day);

-- Each workspace has a task board. `session` is the session that created the task or last started it.
CREATE TABLE tasks (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    workspace TEXT NOT NULL,
    session   TEXT REFERENCES sessions (id) ON DELETE SET NULL,
    body      TEXT NOT NULL
);
CREATE INDEX tasks_of_workspace ON tasks (workspace);
CREATE INDEX tasks_of_session ON tasks (session);

-- The tasks of each session's latest turn. An open task that is binding keeps that turn from ending.
CREATE TABLE held_tasks (
    session TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    task    INTEGER NOT NULL REFERENCES tasks (id) ON DELETE CASCADE,
    binding INTEGER NOT NULL,
    PRIMARY KEY (session, task)
) WITHOUT ROWID;
CREATE INDEX holders_of_task ON held_tasks (task);

CREATE TABLE cron_jobs (
    id      TEXT PRIMARY KEY,
    -- The name in lower case.
    name    TEXT NOT NULL,
    next    INTEGER,
    -- When `next` was worked out. A time in the future shows that the clock was wrong then.
    planned INTEGER NOT NULL,
    body    TEXT NOT NULL,
    -- The last digest that had something to report.
    digest  TEXT
);
CREATE INDEX cron_jobs_by_name ON cron_jobs (name);
CREATE INDEX cron_jobs_by_next ON cron_jobs (next);
CREATE INDEX cron_jobs_by_planned ON cron_jobs (planned);

-- Each row is a `CronRun`. Inserting it claims a planned time, so each has one record, however many schedulers race.
CREATE TABLE firings (
    job     TEXT NOT NULL REFERENCES cron_jobs (id) ON DELETE CASCADE,
    planned INTEGER NOT NULL,
    manual  INTEGER NOT NULL,
    session TEXT,
    body    TEXT NOT NULL,
    PRIMARY KEY (job, planned, manual)
);
CREATE UNIQUE INDEX firings_by_session ON firings (session) WHERE session IS NOT NULL;

-- The sources that a job's digests have cited.
CREATE TABLE reported (
    job TEXT NOT NULL REFERENCES cron_jobs (id) ON DELETE CASCADE,
    url TEXT NOT NULL,
    UNIQUE (job, url)
);

-- Each row is an `OutboxItem`.
CREATE TABLE outbox (
    key     TEXT PRIMARY KEY,
    job     TEXT REFERENCES cron_jobs (id) ON DELETE CASCADE,
    session TEXT NOT NULL,
    state   TEXT NOT NULL,
    -- The time of the next attempt, while the item is pending.
    due     INTEGER,
    body    TEXT NOT NULL
);
CREATE INDEX outbox_by_job ON outbox (job);
CREATE INDEX outbox_by_session ON outbox (session);
CREATE INDEX outbox_by_due ON outbox (due) WHERE due IS NOT NULL;

-- Each row is a `ManagedSession`. A job's run has a row here before its session exists.
CREATE TABLE wards (
    session TEXT PRIMARY KEY,
    job     TEXT REFERENCES cron_jobs (id) ON DELETE CASCADE,
    -- When a scheduler must next check the session. It is NULL until something is stored for it.
    due     INTEGER,
    body    TEXT NOT NULL
);
CREATE INDEX wards_by_job ON wards (job);
CREATE INDEX wards_by_due ON wards (due) WHERE due IS NOT NULL;

CREATE TABLE reminders (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    body    TEXT NOT NULL
);
CREATE INDEX reminders_by_session ON reminders (session);

-- What `hakase import` has imported, so that it imports nothing twice, not even what has been removed since.
CREATE TABLE imports (
    -- A job's or a task's id in the Go hakase, or the path of a file.
    source TEXT PRIMARY KEY,
    -- Our id for it, or the file's stamp.
    target TEXT NOT NULL
) WITHOUT ROWID;
