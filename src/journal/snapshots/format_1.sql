-- The workspace as it was last seen. A stamp sums up a file's size, times and inode; 0 means "read it again".
CREATE TABLE files (path BLOB PRIMARY KEY, stamp INTEGER NOT NULL, version TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE contents (digest TEXT PRIMARY KEY, bytes BLOB NOT NULL);
-- When the whole workspace was last looked at, in milliseconds since 1970.
CREATE TABLE scan (only INTEGER PRIMARY KEY CHECK (only = 1), at INTEGER NOT NULL);

-- Each session's latest turn that could write. A gap says why its record is not whole.
CREATE TABLE turns (session TEXT PRIMARY KEY, turn INTEGER NOT NULL, at INTEGER NOT NULL, gap TEXT);
CREATE TABLE changes (
    session TEXT NOT NULL REFERENCES turns ON DELETE CASCADE,
    path BLOB NOT NULL,
    before TEXT,
    after TEXT,
    -- Why it may be wrong to revert this.
    doubt TEXT,
    PRIMARY KEY (session, path)
) WITHOUT ROWID;

-- The calls that may be changing files, and what each has been seen to change. `since` is 0 once a call is over.
CREATE TABLE watches (
    call TEXT PRIMARY KEY,
    session TEXT NOT NULL REFERENCES turns ON DELETE CASCADE,
    since INTEGER NOT NULL,
    scope TEXT NOT NULL
);
CREATE TABLE credits (
    call TEXT NOT NULL REFERENCES watches ON DELETE CASCADE,
    path BLOB NOT NULL,
    PRIMARY KEY (call, path)
) WITHOUT ROWID;

PRAGMA user_version = 1;
