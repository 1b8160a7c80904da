-- The entry that opened the session's latest turn.
ALTER TABLE sessions ADD COLUMN turn INTEGER NOT NULL DEFAULT 0;
UPDATE sessions SET turn = (SELECT coalesce(max(seq), 0) FROM entries WHERE session = sessions.id AND kind = 'opened');

-- Sums of the usage in the entries. A row outlives its session, so that deleting one does not refill the day's budget.
CREATE TABLE spending (
    session        TEXT NOT NULL,
    turn           INTEGER NOT NULL,
    agent          TEXT NOT NULL,
    model          TEXT NOT NULL,
    -- In the user's time zone.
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

INSERT INTO spending
SELECT session, iif(seq > turn, turn, 0), agent, coalesce(body ->> '$.replied.reply.model', ''),
       date(at / 1000, 'unixepoch', 'localtime'), count(*),
       total(body ->> '$.replied.reply.usage.input_tokens'),
       total(body ->> '$.replied.reply.usage.cached_tokens'),
       total(body ->> '$.replied.reply.usage.output_tokens'), 0, count(*)
FROM entries JOIN sessions ON sessions.id = entries.session
WHERE kind = 'replied' AND json_valid(body)
GROUP BY 1, 2, 3, 4, 5;

-- Each workspace has a board. `session` created the task or last started it; the body is JSON.
CREATE TABLE tasks (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    workspace TEXT NOT NULL,
    session   TEXT REFERENCES sessions (id) ON DELETE SET NULL,
    body      TEXT NOT NULL
);
CREATE INDEX tasks_of_workspace ON tasks (workspace);
CREATE INDEX tasks_of_session ON tasks (session);

-- The tasks of each session's latest turn. One that is binding holds that turn open.
CREATE TABLE held_tasks (
    session TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    task    INTEGER NOT NULL REFERENCES tasks (id) ON DELETE CASCADE,
    binding INTEGER NOT NULL,
    PRIMARY KEY (session, task)
) WITHOUT ROWID;
CREATE INDEX holders_of_task ON held_tasks (task);
