-- Migrates undo's store from format 3 to format 4, which lets a rewind stop in the middle of a turn.

-- Each change of a file by itself, in order. `changes` holds their sum for each turn. `call` is NULL in a row that stands
-- for a whole turn, because the turn is from format 3 or its single changes took too much room.
CREATE TABLE steps (
    id INTEGER PRIMARY KEY,
    session TEXT NOT NULL,
    turn INTEGER NOT NULL,
    call TEXT,
    path BLOB NOT NULL,
    before TEXT,
    after TEXT,
    doubt TEXT,
    FOREIGN KEY (session, turn) REFERENCES turns ON DELETE CASCADE
);
INSERT INTO steps SELECT NULL, session, turn, NULL, path, before, after, doubt FROM changes;
CREATE INDEX steps_by_file ON steps (session, turn, path);
-- This index finds out whether a step still needs some contents.
CREATE INDEX steps_by_contents ON steps (substr(before, 1, 64));

PRAGMA user_version = 4;
