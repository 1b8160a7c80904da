//! Reads the workbooks of Excel 2007 and later.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use calamine::{DataRef, Reader, SheetType, Xlsx, XlsxError};
use memchr::memmem;
use quick_xml::events::{BytesText, Event};

use super::{NumberFormats, SheetWriter, attribute};
use crate::extraction::Unreadable;
use crate::extraction::archive::Archive;
use crate::extraction::exponents::with_exponent_mark;
use crate::extraction::writer::{TextWriter, Written};

/// A part is searched in pieces of about this size.
const PIECE_BYTES: u64 = 1 << 20;

/// Writes the workbook. calamine drops the formats within a text, so a workbook with superscripts is read from a copy in
/// which they are marked.
pub fn write(mut archive: Archive, out: &mut TextWriter) -> Written {
    let mut with_superscripts = Vec::new();
    for part in archive.parts() {
        // Most programs keep the texts of all cells in one part, and some keep them in the sheets.
        let may_hold_texts = part == "xl/sharedStrings.xml" || part.starts_with("xl/worksheets/");
        if may_hold_texts && has_superscript(archive.stream(&part)?).map_err(Unreadable::damaged)? {
            with_superscripts.push(part);
        }
    }
    if with_superscripts.is_empty() {
        write_sheets(BufReader::new(archive.into_file()?), out)
    } else {
        write_sheets(archive.copy_with(&with_superscripts, mark_exponents)?, out)
    }
}

fn has_superscript(xml: impl Read) -> io::Result<bool> {
    let mut xml = BufReader::new(xml);
    let mut piece = Vec::new();
    while xml.by_ref().take(PIECE_BYTES).read_to_end(&mut piece)? > 0 {
        // A piece ends with a whole tag, so that the word is never cut in two.
        xml.read_until(b'>', &mut piece)?;
        if memmem::find(&piece, b"superscript").is_some() {
            return Ok(true);
        }
        piece.clear();
    }
    Ok(false)
}

/// Copies a part's XML, and marks the exponents in the texts of its cells.
fn mark_exponents(xml: &mut dyn Read, copy: &mut dyn Write) -> Result<(), Unreadable> {
    let mut reader = quick_xml::Reader::from_reader(BufReader::new(xml));
    let mut writer = quick_xml::Writer::new(BufWriter::new(copy));
    let mut buffer = Vec::new();
    let mut cell_text = String::new();
    let mut is_in_superscript = false;
    loop {
        buffer.clear();
        let mut event = reader.read_event_into(&mut buffer).map_err(Unreadable::damaged)?;
        match &event {
            Event::Start(tag) | Event::Empty(tag) => match tag.local_name().into_inner() {
                "si" | "c" => cell_text.clear(),
                "vertAlign" => is_in_superscript = attribute(tag, "val").as_deref() == Some("superscript"),
                _ => {}
            },
            Event::End(tag) if tag.local_name().into_inner() == "r" => is_in_superscript = false,
            Event::Text(words) if is_in_superscript => {
                let marked = with_exponent_mark(&cell_text, words);
                cell_text += &marked;
                event = Event::Text(BytesText::from_escaped(marked));
            }
            Event::Text(words) => cell_text += words,
            Event::Eof => return Ok(writer.into_inner().flush()?),
            _ => {}
        }
        writer.write_event(event)?;
    }
}

fn write_sheets(source: impl Read + Seek, out: &mut TextWriter) -> Written {
    let mut workbook = Xlsx::new(source).map_err(Unreadable::damaged)?;
    let is_from_1904 = workbook.has_1904_epoch();
    for sheet in workbook.sheets_metadata().to_vec() {
        let mut writer = SheetWriter::begin_excel(&sheet, out)?;
        if sheet.typ != SheetType::WorkSheet {
            continue;
        }
        let mut formulas = uncalculated_formulas(&mut workbook, &sheet.name).map_err(Unreadable::damaged)?;
        let mut cells = workbook.worksheet_cells_reader(&sheet.name).map_err(Unreadable::damaged)?;
        let styles = cells.styles().iter().map(|style| match &style.number_format {
            Some(format) => (format.format_id.unwrap_or(0), Some(format.format_code.as_str())),
            None => (0, None),
        });
        let formats = NumberFormats::new(styles, is_from_1904);
        while let Some((cell, style)) = cells.next_cell_with_style_id().map_err(Unreadable::damaged)? {
            let (row, column) = cell.get_position();
            let text = match formulas.remove(&(row, column)) {
                Some(formula) => format!("={formula} (not calculated)"),
                None => formats.show(&cell.get_value().clone().into(), style),
            };
            writer.put(row as usize, column as usize, text, out)?;
        }
        writer.finish_row(out)?;
    }
    Ok(())
}

/// Returns the formulas that have no stored result, by their positions. A library such as openpyxl writes them so, and
/// their cells would otherwise seem empty.
fn uncalculated_formulas(
    workbook: &mut Xlsx<impl Read + Seek>,
    sheet: &str,
) -> Result<HashMap<(u32, u32), String>, XlsxError> {
    let mut cells = workbook.worksheet_cells_reader(sheet)?;
    let mut formulas = HashMap::new();
    while let Some(cell) = cells.next_cell_with_formula()? {
        if let (DataRef::Empty, Some(formula)) = (cell.value, cell.formula) {
            formulas.insert(cell.pos, formula);
        }
    }
    Ok(formulas)
}
