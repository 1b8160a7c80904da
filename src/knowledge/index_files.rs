//! `index.md` and `log.md`, which we keep unless a person has written files of those names.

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

pub type Write<'a> = &'a dyn Fn(&Path, &[u8]) -> io::Result<()>;

/// `path` is the name of `file` in the vault.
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

/// The links and summaries of an index that has the form which we write.
fn listed(index: &str) -> Option<Vec<(&str, &str)>> {
    let mut lines = index.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.next().filter(|heading| *heading == INDEX_HEADING)?;
    lines
        .map(|line| line.strip_prefix("- [[")?.split_once("]] -").map(|(link, rest)| (link, rest.trim())))
        .collect()
}

impl Vault {
    /// Whether our index lists other notes than there are.
    pub(super) fn is_index_stale(&self, catalog: &Catalog) -> bool {
        let text = self.index_text();
        let Some(listed) = text.as_deref().and_then(listed) else { return false };
        let mut listed: Vec<&str> = listed.into_iter().map(|(link, _)| link).collect();
        let mut expected: Vec<String> = catalog.notes().map(|note| entry(catalog, note)).collect();
        listed.sort_unstable();
        expected.sort_unstable();
        listed != expected
    }

    /// Fails if the index has our form and a person's words: it is not as we last wrote it, and says of a note
    /// what the note does not, although the note has not changed since.
    pub(super) fn check_index(&self, catalog: &Catalog) -> Result<(), String> {
        let Some(text) = self.index_text() else { return Ok(()) };
        let is_as_written = fs::read_to_string(self.index_mark())
            .is_ok_and(|mark| mark == Digest::of(text.as_bytes()).as_str());
        let changed = |path: &str| self.root.join(path).metadata().and_then(|file| file.modified()).ok();
        let is_own_words = |(link, said): (&str, &str)| {
            let notes = catalog.resolve(link.split('|').next().unwrap_or(link), "");
            let said = unlinked(said);
            let is_from = |note: &&Note| {
                said == "-"
                    || head(&said, 100) == head(&summary(note), 100)
                    || changed(&note.path) > changed(INDEX)
            };
            !notes.is_empty() && !notes.iter().any(is_from)
        };
        if is_as_written || !listed(&text).into_iter().flatten().any(is_own_words) {
            return Ok(());
        }
        Err(format!(
            "{} was edited by hand, and is left as it is; delete it to have it kept up to date",
            self.show(INDEX)
        ))
    }

    fn index_text(&self) -> Option<String> {
        documents::read(&self.locate(INDEX, Access::Read).ok()?, MAX_BYTES).ok()
    }

    fn index_mark(&self) -> PathBuf {
        let root = self.locate("", Access::Read).unwrap_or_default();
        self.home.cache().join(format!("index-{}", Digest::of_path(&root).short()))
    }

    /// Brings `index.md` up to date, if it is ours.
    pub fn rewrite_index(&self, write: Write) -> Result<(), String> {
        let (_lock, catalog) = (self.lock()?, self.catalog()?);
        self.check_index(&catalog).and_then(|()| self.write_index(&catalog, write))
    }

    pub(super) fn write_index(&self, catalog: &Catalog, write: Write) -> Result<(), String> {
        let mut notes: Vec<&Note> = catalog.notes().collect();
        notes.sort_by_key(|note| (&note.title, &note.path));
        let line = |note: &&Note| format!("- [[{}]] - {}\n", entry(catalog, note), summary(note));
        let text = format!("{INDEX_HEADING}\n\n{}", notes.iter().map(line).collect::<String>());
        let mark = Digest::of(text.as_bytes());
        self.keep(catalog, INDEX, write, |old| Ok(Some(text.into_bytes()).filter(|new| new != old)))?;
        let _ = Home::create_private(&self.home.cache())
            .and_then(|()| fs::write(self.index_mark(), mark.as_str()));
        Ok(())
    }

    /// With `is_repeat`, the entry may have been made just before a crash.
    pub(super) fn write_log(
        &self,
        catalog: &Catalog,
        entry: &str,
        is_repeat: bool,
        write: Write,
    ) -> Result<(), String> {
        let line = format!("## [{}] {entry}\n", Timestamp::now().local());
        self.keep(catalog, LOG, write, |old| {
            let log = TextFile::decode(old)?;
            let (text, end) = (log.text(), log.text().len());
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
            log.revise(&[(end..end, format!("{lead}{line}"))]).map(Some).map_err(io::Error::other)
        })
    }

    fn keep(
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
        written.map_err(|error| format!("{} cannot be written: {error}", self.show(name)))
    }
}

fn entry(catalog: &Catalog, note: &Note) -> String {
    match catalog.link_to(note, &note.title) {
        name if name == note.title => name.to_owned(),
        name => format!("{name}|{}", note.title).replace(['[', ']'], ""),
    }
}

fn summary(note: &Note) -> String {
    if note.summary.is_empty() { "-".to_owned() } else { unlinked(&note.summary) }
}

/// A link in a summary would look like one of the index's own.
fn unlinked(text: &str) -> String {
    text.replace("[[", "").replace("]]", "")
}
