-- Format 2 kept only a session's latest turn. `sessions.turn` is now the turn that new changes belong to.
ALTER TABLE turns RENAME TO sessions;

-- The turns that could write. A gap says why a turn's record is not whole.
-- `state` is 0 while the turn stands, 1 once an undo has begun, and 2 when that has finished.
CREATE TABLE turns (
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    turn INTEGER NOT NULL,
    gap TEXT,
    state INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (session, turn)
) WITHOUT ROWID;
INSERT INTO turns SELECT session, turn, gap, 0 FROM sessions;
ALTER TABLE sessions DROP COLUMN gap;

ALTER TABLE changes RENAME TO old_changes;
CREATE TABLE changes (
    session TEXT NOT NULL,
    turn INTEGER NOT NULL,
    path BLOB NOT NULL,
    before TEXT,
    after TEXT,
    -- Why it may be wrong to revert this.
    doubt TEXT,
    PRIMARY KEY (session, turn, path),
    FOREIGN KEY (session, turn) REFERENCES turns ON DELETE CASCADE
) WITHOUT ROWID;
INSERT INTO changes SELECT session, turn, path, before, after, doubt FROM old_changes JOIN sessions USING (session);
DROP TABLE old_changes;
CREATE INDEX changes_by_contents ON changes (substr(before, 1, 64));

PRAGMA user_version = 3;
