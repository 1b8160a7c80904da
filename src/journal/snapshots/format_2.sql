-- Format 1 left out ignored files and .git. Until the next scan, such a file that is not on record need not be new.
ALTER TABLE scan ADD COLUMN covers_all INTEGER NOT NULL DEFAULT 0;

-- `form` is 0 for plain bytes, 1 for encrypted ones, and 2 for a file beside the database that is named by the digest.
ALTER TABLE contents ADD COLUMN form INTEGER NOT NULL DEFAULT 0;
ALTER TABLE contents ADD COLUMN size INTEGER NOT NULL DEFAULT 0;
UPDATE contents SET size = length(bytes);

-- More of `files`, many to a row: for each its path, a zero, its stamp and version, and a zero. `first` is the least path.
CREATE TABLE bundles (first BLOB PRIMARY KEY, files BLOB NOT NULL);

-- These find out whether anything still needs some contents. Most rows of `files` name a git object instead.
CREATE INDEX files_by_contents ON files (substr(version, 1, 64)) WHERE substr(version, 1, 4) != 'git:';
CREATE INDEX changes_by_contents ON changes (substr(before, 1, 64));

-- The sums over `contents`, which each step compares with the budget.
CREATE TABLE usage (only INTEGER PRIMARY KEY CHECK (only = 1), files INTEGER NOT NULL, bytes INTEGER NOT NULL);
INSERT INTO usage SELECT 1, count(*), coalesce(sum(size), 0) FROM contents;
CREATE TRIGGER contents_added AFTER INSERT ON contents
    BEGIN UPDATE usage SET files = files + 1, bytes = bytes + new.size; END;
CREATE TRIGGER contents_removed AFTER DELETE ON contents
    BEGIN UPDATE usage SET files = files - 1, bytes = bytes - old.size; END;

PRAGMA user_version = 2;
