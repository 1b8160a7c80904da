-- Every body is JSON. The columns beside it are what is searched by.
CREATE TABLE cron_jobs (
    id      TEXT PRIMARY KEY,
    -- In lower case.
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

-- The key is the claim: one record for each planned instant, however many schedulers race.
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

CREATE TABLE outbox (
    key     TEXT PRIMARY KEY,
    job     TEXT REFERENCES cron_jobs (id) ON DELETE CASCADE,
    session TEXT NOT NULL,
    state   TEXT NOT NULL,
    -- The next attempt, while it is pending.
    due     INTEGER,
    body    TEXT NOT NULL
);
CREATE INDEX outbox_by_job ON outbox (job);
CREATE INDEX outbox_by_session ON outbox (session);
CREATE INDEX outbox_by_due ON outbox (due) WHERE due IS NOT NULL;

-- The sessions that are looked after. A job's run is one before its session exists.
CREATE TABLE wards (
    session TEXT PRIMARY KEY,
    job     TEXT REFERENCES cron_jobs (id) ON DELETE CASCADE,
    -- When it must be looked at. NULL until something is stored for it.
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

CREATE INDEX unfinished_sessions ON sessions (updated) WHERE status IN ('running', 'interrupted', 'paused');
