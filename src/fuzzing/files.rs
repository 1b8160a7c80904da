//! Makes office files and PDFs from a fuzzer's bytes. Changed at random, a real file would nearly always fail in the
//! parser of its zip archive, its XML or its objects, and never reach our own code.

use std::collections::BTreeMap;
use std::io::{self, Seek, Write};

use quick_xml::escape::escape;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::extraction::worker;

/// A short file can stand for millions of rows, so the reading ends after this much text.
const MAX_TEXT_BYTES: usize = 1 << 16;

/// Reads an office file that is given as an outline. A line that is not indented names a part of the archive, and the
/// lines below it are that part's elements.
pub fn office_file(outline: &str) -> io::Result<String> {
    let lines: Vec<&str> = outline.lines().collect();
    let parts: BTreeMap<&str, String> = lines
        .chunk_by(|_, next| next.starts_with(' '))
        .filter_map(|part| part.split_first())
        .map(|(name, elements)| (*name, xml_of(elements)))
        .collect();
    let mut archive = ZipWriter::new(io::Cursor::new(Vec::new()));
    for (name, xml) in parts {
        archive
            .start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored))?;
        archive.write_all(xml.as_bytes())?;
    }
    text_of(archive.finish()?.get_ref())
}

/// Turns lines such as `p style=Title Some text` into well-formed XML. An element holds those that are indented further.
fn xml_of(lines: &[&str]) -> String {
    let is_name = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphabetic())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let mut xml = String::new();
    let mut open: Vec<(usize, &str)> = Vec::new();
    for line in lines {
        let mut words = line.split(' ').filter(|word| !word.is_empty() && !word.contains(char::is_control));
        let Some(name) = words.next().filter(|name| is_name(name)) else { continue };
        let indent = line.len() - line.trim_start().len();
        // The first element is the root, which stays open.
        while open.len() > 1
            && let Some((_, closed)) = open.pop_if(|(own, _)| *own >= indent)
        {
            xml += &format!("</{closed}>");
        }
        let mut attributes = BTreeMap::from([("xmlns:r", "relationships")]);
        let mut text = Vec::new();
        for word in words {
            match word.split_once('=').filter(|(key, _)| is_name(key.strip_prefix("r:").unwrap_or(key))) {
                Some((key, value)) => attributes.extend([(key, value)]),
                None => text.push(word),
            }
        }
        let attributes: String =
            attributes.iter().map(|(key, value)| format!(" {key}=\"{}\"", escape(*value))).collect();
        xml += &format!("<{name}{attributes}>{}", escape(text.join(" ")));
        open.push((indent, name));
    }
    xml.extend(open.iter().rev().map(|(_, name)| format!("</{name}>")));
    xml
}

/// Reads a PDF whose one page is drawn by these instructions, with Helvetica as the font `/F`.
pub fn pdf_file(instructions: &[u8]) -> io::Result<String> {
    let start = format!(
        "%PDF-1.4\n\
         1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj\n\
         2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj\n\
         3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R\
         /Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>> endobj\n\
         4 0 obj <</Length {}>> stream\n",
        instructions.len()
    );
    text_of(&[start.as_bytes(), instructions, b"\nendstream endobj\ntrailer <</Root 1 0 R>>\n"].concat())
}

/// Returns the text of a document.
pub fn text_of(document: &[u8]) -> io::Result<String> {
    let mut file = tempfile::tempfile()?;
    file.write_all(document)?;
    file.rewind()?;
    let mut text = io::Cursor::new(vec![0; MAX_TEXT_BYTES].into_boxed_slice());
    worker::write_text(file, &mut text).map_err(|cause| io::Error::other(cause.to_string()))?;
    Ok(String::from_utf8_lossy(&text.get_ref()[..text.position() as usize]).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A fuzzer that starts from files which cannot be read would try next to nothing.
    #[test]
    fn the_first_inputs_reach_the_readers() {
        for (outline, expected) in [
            (include_str!("../../fuzz/inputs/office/word"), "# 1. Terms"),
            (include_str!("../../fuzz/inputs/office/slides"), "| Sales | 12.50 |"),
            (include_str!("../../fuzz/inputs/office/open-text"), "(b) Item"),
            (include_str!("../../fuzz/inputs/office/open-sheet"), "2: | 12% | 12% |"),
        ] {
            let text = office_file(outline).unwrap();
            assert!(text.contains(expected), "{text}");
        }
        let text = pdf_file(include_bytes!("../../fuzz/inputs/pdf/table")).unwrap();
        assert!(text.contains("| Rent | 900 |"), "{text}");
    }
}
