//! Maintains `index.md` and `log.md`, unless a person has written files of those names.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{Catalog, Note, Vault};
use crate::config::Home;
use crate::documents::{self, TextFile};
use crate::messages::text::head;
use crate::messages::{Digest, Timestamp};
use crate::sandbox::Access;

const INDEX: &str = "index.md";
const LOG: &str = "log.md";
const INDEX_HEADING: &str = "# Knowledge Index";
const LOG_HEADING: &str = "# Knowledge Log";
const MAX_BYTES: u64 = 256 << 20;

/// The caller's function for writing a file.
pub type Write<'a> = &'a dyn Fn(&Path, &[u8]) -> io::Result<()>;

/// Returns whether this is an `index.md` or a `log.md` in the form that hakase writes. `path` is the name of `file`
/// in the vault.
pub fn is_ours(path: &str, file: &Path) -> bool {
    match path {
        INDEX => documents::read(file, MAX_BYTES).is_ok_and(|text| listed(&text).is_some()),
        LOG if file.is_file() => {
            let mut start = Vec::new();
            let _ = fs::File::open(file).and_then(|file| file.take(64).read_to_end(&mut start));
            encoding_rs::UTF_8.decode(&start).0.lines().next().is_some_and(|line| line.trim() == LOG_HEADING)
        }
        _ => false,
    }
}

/// Returns the links and summaries of an index, or `None` if it does not have the form that hakase writes.
fn listed(index: &str) -> Option<Vec<(&str, &str)>> {
    let mut lines = index.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.next().filter(|heading| *heading == INDEX_HEADING)?;
    lines
        .map(|line| line.strip_prefix("- [[")?.split_once("]] -").map(|(link, rest)| (link, rest.trim())))
        .collect()
}

impl Vault {
    /// Returns whether hakase's index lists other notes than those that exist.
    pub(super) fn is_index_stale(&self, catalog: &Catalog) -> bool {
        let text = self.index_text();
        let Some(listed) = text.as_deref().and_then(listed) else { return false };
        let mut listed: Vec<&str> = listed.into_iter().map(|(link, _)| link).collect();
        let mut expected: Vec<String> = catalog.notes().map(|note| entry(catalog, note)).collect();
        listed.sort_unstable();
        expected.sort_unstable();
        listed != expected
    }

    /// Fails if a person has edited the index, so that rewriting it would lose their words. That is the case if it
    /// differs from what hakase last wrote, and has a summary that differs from that of a note which has not
    /// changed since.
    pub(super) fn check_index(&self, catalog: &Catalog) -> Result<(), String> {
        let Some(text) = self.index_text() else { return Ok(()) };
        let is_as_written = fs::read_to_string(self.index_digest_file())
            .is_ok_and(|digest| digest == Digest::of(text.as_bytes()).as_str());
        let changed = |path: &str| self.root.join(path).metadata().and_then(|file| file.modified()).ok();
        let is_hand_edited = |(link, listed_summary): (&str, &str)| {
            let notes = catalog.resolve(link.split('|').next().unwrap_or(link), "");
            let listed_summary = unlinked(listed_summary);
            let is_from = |note: &&Note| {
                listed_summary == "-"
                    || head(&listed_summary, 100) == head(&summary(note), 100)
                    || changed(&note.path) > changed(INDEX)
            };
            !notes.is_empty() && !notes.iter().any(is_from)
        };
        if is_as_written || !listed(&text).into_iter().flatten().any(is_hand_edited) {
            return Ok(());
        }
        Err(format!(
            "{} was edited by hand, and is left as it is; delete it to have it kept up to date",
            self.display_path(INDEX)
        ))
    }

    fn index_text(&self) -> Option<String> {
        documents::read(&self.locate(INDEX, Access::Read).ok()?, MAX_BYTES).ok()
    }

    /// Returns the file that holds the digest of the index as hakase last wrote it.
    fn index_digest_file(&self) -> PathBuf {
        let root = self.locate("", Access::Read).unwrap_or_default();
        self.home.cache().join(format!("index-{}", Digest::of_path(&root).short()))
    }

    /// Brings `index.md` up to date, if it is ours.
    pub fn rewrite_index(&self, write: Write) -> Result<(), String> {
        let _lock = self.lock()?;
        let catalog = self.catalog()?;
        self.check_index(&catalog)?;
        self.write_index(&catalog, write)
    }

    pub(super) fn write_index(&self, catalog: &Catalog, write: Write) -> Result<(), String> {
        let mut notes: Vec<&Note> = catalog.notes().collect();
        notes.sort_by_key(|note| (&note.title, &note.path));
        let line = |note: &&Note| format!("- [[{}]] - {}\n", entry(catalog, note), summary(note));
        let text = format!("{INDEX_HEADING}\n\n{}", notes.iter().map(line).collect::<String>());
        let digest = Digest::of(text.as_bytes());
        self.update_own_file(catalog, INDEX, write, |old| {
            Ok(Some(text.into_bytes()).filter(|new| new != old))
        })?;
        let _ = Home::create_private(&self.home.cache())
            .and_then(|()| fs::write(self.index_digest_file(), digest.as_str()));
        Ok(())
    }

    /// Appends an entry to `log.md`. With `is_repeat`, the entry may have been written just before a crash, and is
    /// not added again if the log ends with it.
    pub(super) fn write_log(
        &self,
        catalog: &Catalog,
        entry: &str,
        is_repeat: bool,
        write: Write,
    ) -> Result<(), String> {
        let line = format!("## [{}] {entry}\n", Timestamp::now().local());
        self.update_own_file(catalog, LOG, write, |old| {
            let log = TextFile::decode(old)?;
            let text = log.text();
            let end = log.text().len();
            let lead = if text.is_empty() {
                &format!("{LOG_HEADING}\n\n")
            } else if text.ends_with('\n') {
                ""
            } else {
                "\n"
            };
            let is_there = is_repeat && text.trim_end().ends_with(entry);
            if is_there {
                return Ok(None);
            }
            log.apply_edits(&[(end..end, format!("{lead}{line}"))]).map(Some).map_err(io::Error::other)
        })
    }

    /// Rewrites `index.md` or `log.md`, unless it is a person's file. `change` gets the old bytes, and returns the
    /// new ones if they differ.
    fn update_own_file(
        &self,
        catalog: &Catalog,
        name: &str,
        write: Write,
        change: impl FnOnce(&[u8]) -> io::Result<Option<Vec<u8>>>,
    ) -> Result<(), String> {
        // Beside Index.md, an index.md would clash wherever letter case does not count.
        if catalog.notes().any(|note| note.path.eq_ignore_ascii_case(name)) {
            return Ok(());
        }
        let file = self.locate(name, Access::Write)?;
        let written = match file.exists() {
            true if !is_ours(name, &file) => return Ok(()),
            true => documents::read_bytes(&file, MAX_BYTES),
            false => Ok(Vec::new()),
        };
        let written = written.and_then(|old| change(&old)?.map_or(Ok(()), |new| write(&file, &new)));
        written.map_err(|error| format!("{} cannot be written: {error}", self.display_path(name)))
    }
}

/// Returns what stands between the brackets of the index's link to a note.
fn entry(catalog: &Catalog, note: &Note) -> String {
    match catalog.link_to(note, &note.title) {
        name if name == note.title => name.to_owned(),
        name => format!("{name}|{}", note.title).replace(['[', ']'], ""),
    }
}

fn summary(note: &Note) -> String {
    if note.summary.is_empty() { "-".to_owned() } else { unlinked(&note.summary) }
}

/// Removes the brackets of links, since a link in a summary would look like one of the index's own.
fn unlinked(text: &str) -> String {
    text.replace("[[", "").replace("]]", "")
}
