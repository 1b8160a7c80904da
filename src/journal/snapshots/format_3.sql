-- Migrates undo's store from format 1 to format 3. Format 2 was never released.

-- Format 1 left out ignored files and .git. Until the next scan, such a file that is not on record need not be new.
ALTER TABLE scan ADD COLUMN covers_all INTEGER NOT NULL DEFAULT 0;

-- `form` is 0 for plain bytes, 1 for encrypted ones, and 2 for a file beside the database that is named by the digest.
ALTER TABLE contents ADD COLUMN form INTEGER NOT NULL DEFAULT 0;
ALTER TABLE contents ADD COLUMN size INTEGER NOT NULL DEFAULT 0;
UPDATE contents SET size = length(bytes);

-- A bundle stands for many rows of `files`. For each it holds the path, a zero byte, the stamp and version, and a zero
-- byte. `first` is the least path.
CREATE TABLE bundles (first BLOB PRIMARY KEY, files BLOB NOT NULL);

-- This index finds out whether a file still needs some contents. Most rows of `files` name a git object instead.
CREATE INDEX files_by_contents ON files (substr(version, 1, 64)) WHERE substr(version, 1, 4) != 'git:';

-- The sums over `contents`, which each step compares with the budget.
CREATE TABLE usage (only INTEGER PRIMARY KEY CHECK (only = 1), files INTEGER NOT NULL, bytes INTEGER NOT NULL);
INSERT INTO usage SELECT 1, count(*), coalesce(sum(size), 0) FROM contents;
CREATE TRIGGER contents_added AFTER INSERT ON contents
    BEGIN UPDATE usage SET files = files + 1, bytes = bytes + new.size; END;
CREATE TRIGGER contents_removed AFTER DELETE ON contents
    BEGIN UPDATE usage SET files = files - 1, bytes = bytes - old.size; END;

-- Format 1 kept only a session's latest turn. `sessions.turn` is now the turn that new changes belong to.
ALTER TABLE turns RENAME TO sessions;

-- The turns that could write. `gap` says why a turn's record is incomplete.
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
-- This index finds out whether a change still needs some contents.
CREATE INDEX changes_by_contents ON changes (substr(before, 1, 64));

PRAGMA user_version = 3;
