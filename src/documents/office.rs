//! Reads the text and the links of a Word file, a PowerPoint file or an OpenDocument text.
//!
//! Each is a zip archive of XML files, and all three formats call a paragraph `p`.

use std::collections::HashMap;
use std::io::{Cursor, Read};

use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use zip::ZipArchive;

/// The files that hold the text have names that begin like this.
const TEXT_PARTS: &[&str] = &[
    "word/document",
    "word/footnotes",
    "word/endnotes",
    "word/header",
    "word/footer",
    "ppt/slides/slide",
    "ppt/notesSlides/notesSlide",
    "content.xml",
];
/// No more than this is unpacked from one archive.
const MAX_UNPACKED_BYTES: u64 = 64 << 20;

/// Returns the paragraphs, each followed by its links. Returns `None` if the file is damaged or unpacks to too much.
pub fn text_of_office_file(bytes: &[u8]) -> Option<String> {
    let mut archive =
        Archive { zip: ZipArchive::new(Cursor::new(bytes)).ok()?, remaining_bytes: MAX_UNPACKED_BYTES };
    let parts = archive.text_parts();
    let mut text = String::new();
    for part in &parts {
        let targets = archive.link_targets(part)?;
        text += &paragraphs(&archive.read(part)?, &targets)?;
    }
    (!parts.is_empty()).then_some(text)
}

struct Archive<'a> {
    zip: ZipArchive<Cursor<&'a [u8]>>,
    /// This many bytes may still be unpacked.
    remaining_bytes: u64,
}

impl Archive<'_> {
    fn text_parts(&self) -> Vec<String> {
        let names = self.zip.file_names().flatten();
        names
            .filter(|name| TEXT_PARTS.iter().any(|start| name.starts_with(start)))
            .map(String::from)
            .collect()
    }

    fn read(&mut self, name: &str) -> Option<String> {
        let mut xml = String::new();
        self.zip.by_name(name).ok()?.take(self.remaining_bytes + 1).read_to_string(&mut xml).ok()?;
        self.remaining_bytes = self.remaining_bytes.checked_sub(xml.len() as u64)?;
        Some(xml)
    }

    /// Returns the address for each link id in a part. Word and PowerPoint give a link only an id, and list the
    /// addresses for each part in a file of their own.
    fn link_targets(&mut self, part: &str) -> Option<HashMap<String, String>> {
        let (folder, name) = part.rsplit_once('/').unwrap_or_default();
        let list = format!("{folder}/_rels/{name}.rels");
        let mut targets = HashMap::new();
        if self.zip.index_for_name(&list).is_none() {
            return Some(targets);
        }
        let xml = self.read(&list)?;
        let mut reader = Reader::from_str(&xml);
        loop {
            match reader.read_event().ok()? {
                Event::Start(tag) | Event::Empty(tag) => {
                    targets.extend(attribute(&tag, "Id").zip(attribute(&tag, "Target")));
                }
                Event::Eof => return Some(targets),
                _ => {}
            }
        }
    }
}

/// Returns the text of one XML part. `targets` maps its link ids to addresses.
fn paragraphs(xml: &str, targets: &HashMap<String, String>) -> Option<String> {
    let mut reader = Reader::from_str(xml);
    let mut text = String::new();
    let mut paragraph = String::new();
    let mut links = Vec::new();
    loop {
        match reader.read_event().ok()? {
            Event::Text(words) => paragraph += &words,
            Event::GeneralRef(entity) => paragraph += &unescape(&format!("&{};", &*entity)).ok()?,
            Event::Start(tag) | Event::Empty(tag) => match tag.local_name().into_inner() {
                "hyperlink" | "hlinkClick" => {
                    links.extend(attribute(&tag, "id").and_then(|id| targets.get(&id).cloned()));
                }
                "a" => links.extend(attribute(&tag, "href")),
                "tab" | "br" | "s" | "line-break" => paragraph.push(' '),
                _ => {}
            },
            Event::End(tag) if matches!(tag.local_name().into_inner(), "p" | "h") => {
                text += std::mem::take(&mut paragraph).trim();
                text.extend(
                    links.drain(..).filter(|link| link.contains("://")).map(|link| format!(" <{link}>")),
                );
                text += "\n\n";
            }
            Event::Eof => return Some(text),
            _ => {}
        }
    }
}

fn attribute(tag: &BytesStart, name: &str) -> Option<String> {
    let found =
        tag.attributes().flatten().find(|attribute| attribute.key.local_name().into_inner() == name)?;
    Some(found.normalized_value(XmlVersion::Explicit1_0).ok()?.into_owned())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use zip::ZipWriter;
    use zip::write::SimpleFileOptions;

    use super::*;

    const LINKS: &str =
        r#"<Relationships><Relationship Id="r1" Target="http://a.test/?x=1&amp;y=2"/></Relationships>"#;

    fn text_of(files: &[(&str, &str)]) -> Option<String> {
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        for (name, contents) in files {
            zip.start_file(*name, SimpleFileOptions::default()).unwrap();
            zip.write_all(contents.as_bytes()).unwrap();
        }
        text_of_office_file(zip.finish().unwrap().get_ref())
    }

    #[test]
    fn each_format_gives_its_paragraphs_with_their_links() {
        let word =
            r#"<w:p><w:t>R&amp;D</w:t><w:tab/><w:hyperlink r:id="r1"><w:t>report</w:t></w:hyperlink></w:p>"#;
        let slide = r#"<a:p><a:hlinkClick r:id="r1"/><a:t>R&#38;D rep</a:t><a:t>ort</a:t></a:p>"#;
        let open =
            r#"<text:p>R&amp;D <text:a xlink:href="http://a.test/?x=1&amp;y=2">report</text:a></text:p>"#;
        for files in [
            &[("word/document.xml", word), ("word/_rels/document.xml.rels", LINKS)][..],
            &[("ppt/slides/slide1.xml", slide), ("ppt/slides/_rels/slide1.xml.rels", LINKS)],
            &[("content.xml", open)],
        ] {
            assert_eq!(text_of(files).unwrap(), "R&D report <http://a.test/?x=1&y=2>\n\n");
        }
    }

    #[test]
    fn a_damaged_or_foreign_file_has_no_text() {
        assert_eq!(text_of_office_file(b"PK\0"), None);
        assert_eq!(text_of(&[("notes.txt", "hello")]), None);
        assert_eq!(text_of(&[("content.xml", "<a></b>")]), None);
    }
}
