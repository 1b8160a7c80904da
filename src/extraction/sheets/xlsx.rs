//! Reads the workbooks of Excel 2007 and later.

use std::collections::HashMap;
use std::io::{BufReader, Read, Seek};

use calamine::{DataRef, Reader, SheetType, Xlsx, XlsxError};
use quick_xml::events::Event;

use super::{NumberFormats, SheetWriter, attribute};
use crate::documents;
use crate::extraction::Unreadable;
use crate::extraction::archive::Archive;
use crate::extraction::exponents::with_exponent_mark;
use crate::extraction::writer::{TextWriter, Written};

/// The part in which Excel and LibreOffice keep the texts of all cells.
const SHARED_STRINGS: &str = "xl/sharedStrings.xml";

/// Writes the workbook. calamine drops the formats within a text, so one with superscripts is read from a copy in which
/// they are marked.
pub fn write(mut archive: Archive, out: &mut TextWriter) -> Written {
    match strings_with_exponent_marks(&mut archive) {
        Some(xml) => write_sheets(archive.copy_with(SHARED_STRINGS, &xml).map_err(Unreadable::damaged)?, out),
        None => write_sheets(BufReader::new(archive.into_file()?), out),
    }
}

/// Returns the XML of the shared strings with their exponents marked, if they have a superscript.
fn strings_with_exponent_marks(archive: &mut Archive) -> Option<String> {
    let xml = archive.read(SHARED_STRINGS).ok().filter(|xml| xml.contains("superscript"))?;
    let mut reader = quick_xml::Reader::from_str(&xml);
    reader.config_mut().expand_empty_elements = true;
    let mut edits = Vec::new();
    let mut cell_text = String::new();
    let mut is_in_superscript = false;
    loop {
        let start = reader.buffer_position() as usize;
        match reader.read_event().ok()? {
            Event::Start(tag) => match tag.local_name().into_inner() {
                "si" => cell_text.clear(),
                "vertAlign" => is_in_superscript = attribute(&tag, "val").as_deref() == Some("superscript"),
                _ => {}
            },
            Event::End(tag) if tag.local_name().into_inner() == "r" => is_in_superscript = false,
            Event::Text(words) if is_in_superscript => {
                let marked = with_exponent_mark(&cell_text, &words);
                cell_text += &marked;
                edits.push((start..reader.buffer_position() as usize, marked));
            }
            Event::Text(words) => cell_text += &words,
            Event::Eof => return Some(documents::apply(&xml, &edits)),
            _ => {}
        }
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
