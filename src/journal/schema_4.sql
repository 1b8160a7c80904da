-- What `hakase import` has taken in, so that it takes nothing twice, not even what has been removed since.
CREATE TABLE imports (
    -- A job's or a task's id in the Go hakase, or the path of a file.
    source TEXT PRIMARY KEY,
    -- Our id for it, or the file's stamp.
    target TEXT NOT NULL
) WITHOUT ROWID;

CREATE INDEX users_of_blob ON blobs (digest);

-- Finds the few entries that are no part of a step, at no cost to a step.
CREATE INDEX entries_between_steps ON entries (session, kind, seq)
    WHERE kind NOT IN ('replied', 'call_started', 'intent', 'call_finished');

-- A run whose job, or whose record there, has been removed. No daemon takes it up.
ALTER TABLE sessions ADD COLUMN is_orphan INTEGER NOT NULL DEFAULT 0;
