//! Opens the zip archive that an office file is, and reads the XML files in it, which are called *parts*.

use std::fs::File;
use std::io::{BufReader, Cursor, Read, Seek, Write};

use roxmltree::{Document, Node};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::Unreadable;
use crate::documents;
use crate::messages::text::size;

/// The limit on everything in an archive. A sheet is read as a stream, so it may be this large.
const MAX_UNPACKED_BYTES: u64 = 1 << 30;
/// The limit on a part that is read into memory as a whole, such as the text of a Word file.
const MAX_PART_BYTES: u64 = 64 << 20;

pub struct Archive(ZipArchive<BufReader<File>>);

/// A link from one part to another part, or to an address.
pub struct Relationship {
    pub id: String,
    /// The last word of its type, such as `slide` or `hyperlink`.
    pub kind: String,
    /// The part's name in the archive, or the address.
    pub target: String,
}

impl Archive {
    /// Opens an archive. One that would unpack to too much is refused by its index, before anything is unpacked.
    pub fn open(file: File) -> Result<Self, Unreadable> {
        let mut zip = ZipArchive::new(BufReader::new(file)).map_err(Unreadable::damaged)?;
        let mut unpacked: u64 = 0;
        for index in 0..zip.len() {
            let entry = zip.by_index_raw(index).map_err(Unreadable::damaged)?;
            if entry.encrypted() {
                return Err(Unreadable::encrypted());
            }
            unpacked = unpacked.saturating_add(entry.size());
        }
        if unpacked > MAX_UNPACKED_BYTES {
            return Err(too_large("unpacks", MAX_UNPACKED_BYTES));
        }
        Ok(Self(zip))
    }

    pub fn into_file(self) -> Result<File, Unreadable> {
        let mut file = self.0.into_inner().into_inner();
        file.rewind()?;
        Ok(file)
    }

    /// Returns a copy of the archive in memory, in which `rewrite` has written each of these parts anew.
    pub fn copy_with(
        &mut self,
        parts: &[String],
        rewrite: fn(&mut dyn Read, &mut dyn Write) -> Result<(), Unreadable>,
    ) -> Result<Cursor<Vec<u8>>, Unreadable> {
        let mut copy = ZipWriter::new(Cursor::new(Vec::new()));
        for index in 0..self.0.len() {
            let entry = self.0.by_index_raw(index).map_err(Unreadable::damaged)?;
            if parts.iter().all(|part| part.as_bytes() != entry.name_raw()) {
                copy.raw_copy_file(entry).map_err(Unreadable::damaged)?;
            }
        }
        for part in parts {
            copy.start_file(part, SimpleFileOptions::default()).map_err(Unreadable::damaged)?;
            rewrite(&mut self.stream(part)?, &mut copy)?;
        }
        copy.finish().map_err(Unreadable::damaged)
    }

    pub fn parts(&self) -> Vec<String> {
        self.0.file_names().flatten().map(String::from).collect()
    }

    pub fn has(&self, part: &str) -> bool {
        self.0.index_for_name(part).is_some()
    }

    pub fn stream(&mut self, part: &str) -> Result<impl Read, Unreadable> {
        Ok(self.0.by_name(part).map_err(Unreadable::damaged)?.take(MAX_UNPACKED_BYTES))
    }

    pub fn read(&mut self, part: &str) -> Result<String, Unreadable> {
        let entry = self.0.by_name(part).map_err(|error| Unreadable::damaged(format!("{part}: {error}")))?;
        if entry.size() > MAX_PART_BYTES {
            return Err(too_large("has a text that unpacks", MAX_PART_BYTES));
        }
        let mut bytes = Vec::new();
        entry.take(MAX_PART_BYTES).read_to_end(&mut bytes).map_err(Unreadable::damaged)?;
        documents::decode(&bytes).map_err(Unreadable::damaged)
    }

    /// Returns the relationships of a part. Those of the archive itself belong to the empty name.
    pub fn relationships(&mut self, part: &str) -> Result<Vec<Relationship>, Unreadable> {
        let (folder, name) = part.split_at(part.rfind('/').map_or(0, |slash| slash + 1));
        let list = format!("{folder}_rels/{name}.rels");
        if !self.has(&list) {
            return Ok(Vec::new());
        }
        let xml = self.read(&list)?;
        let read = |node: Node| {
            let target = attribute(node, "Target")?;
            let is_external = attribute(node, "TargetMode") == Some("External") || target.contains("://");
            Some(Relationship {
                id: attribute(node, "Id")?.to_owned(),
                kind: attribute(node, "Type").unwrap_or_default().rsplit('/').next()?.to_owned(),
                target: if is_external { target.to_owned() } else { resolve(folder, target) },
            })
        };
        Ok(parse(&xml)?.descendants().filter_map(read).collect())
    }
}

fn too_large(subject: &str, limit: u64) -> Unreadable {
    Unreadable(format!(
        "{subject} to more than the limit of {}; split it, or read it with Python",
        size(limit)
    ))
}

/// Returns the name of the part that a relative path leads to from a folder.
fn resolve(folder: &str, path: &str) -> String {
    let start = if path.starts_with('/') { "" } else { folder };
    let mut steps = Vec::new();
    for step in start.split('/').chain(path.split('/')) {
        match step {
            "" | "." => {}
            ".." => steps.truncate(steps.len().saturating_sub(1)),
            step => steps.push(step),
        }
    }
    steps.join("/")
}

/// Returns the target of the relationship that an element refers to.
pub fn target_of<'a>(node: Node, relationships: &'a [Relationship]) -> Option<&'a str> {
    let id = node.attributes().find(|found| found.name() == "id" && found.namespace().is_some())?.value();
    relationships.iter().find(|link| link.id == id).map(|link| link.target.as_str())
}

pub fn parse(xml: &str) -> Result<Document<'_>, Unreadable> {
    Document::parse(xml).map_err(Unreadable::damaged)
}

/// Returns an element's name without its namespace, which differs between the versions of a format.
pub fn name<'a>(node: Node<'a, '_>) -> &'a str {
    node.tag_name().name()
}

pub fn attribute<'a>(node: Node<'a, '_>, wanted: &str) -> Option<&'a str> {
    node.attributes().find(|found| found.name() == wanted).map(|found| found.value())
}

/// Follows a path of names through the first child that has each.
pub fn child<'a, 'x>(node: Node<'a, 'x>, path: &str) -> Option<Node<'a, 'x>> {
    path.split('/').try_fold(node, |node, step| node.children().find(|child| name(*child) == step))
}

/// Returns the elements of this name below a node, without those that lie inside another of them.
pub fn outermost<'a, 'x>(node: Node<'a, 'x>, wanted: &str) -> Vec<Node<'a, 'x>> {
    let found = |child| if name(child) == wanted { vec![child] } else { outermost(child, wanted) };
    node.children().flat_map(found).collect()
}

/// Appends a link's address to the words that it is on, unless they are that address.
pub fn append_link(text: &mut String, address: Option<&str>) {
    if let Some(address) = address.filter(|address| address.contains("://") && !text.ends_with(address)) {
        text.extend([" <", address, ">"]);
    }
}
