//! Reads the workbooks of Excel 97 to 2003.
//!
//! calamine gives the values of their cells, but not the number formats. Those are taken from the workbook's stream,
//! which is a series of records. Each record has a type and a length of two bytes each, and then its data.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek};

use calamine::{Reader, Xls, XlsError};

use super::xls_superscripts::{Superscripts, with_marks};
use super::{NumberFormats, SheetWriter};
use crate::extraction::Unreadable;
use crate::extraction::writer::{TextWriter, Written};

const FORMULA: u16 = 0x0006;
const END_OF_SHEET: u16 = 0x000a;
const SHEET: u16 = 0x0085;
const SHORT_NUMBERS: u16 = 0x00bd;
const STYLE: u16 = 0x00e0;
const NUMBER: u16 = 0x0203;
const SHORT_NUMBER: u16 = 0x027e;
const FORMAT: u16 = 0x041e;
const START_OF_SHEET: u16 = 0x0809;

pub fn write(mut file: &File, out: &mut TextWriter) -> Written {
    let mut compound = cfb::CompoundFile::open(file).map_err(Unreadable::damaged)?;
    let mut stream = Vec::new();
    // A file from before Excel 97 has no such stream, and its numbers are then shown without their formats.
    if let Ok(mut records) = compound.open_stream("Workbook") {
        records.read_to_end(&mut stream).map_err(Unreadable::damaged)?;
    }
    file.rewind()?;
    let mut workbook = Xls::new(BufReader::new(file)).map_err(|error| match error {
        XlsError::Password => Unreadable::encrypted(),
        other => Unreadable::damaged(other),
    })?;
    let formats = number_formats(&stream, workbook.has_1904_epoch());
    let superscripts = Superscripts::of(&stream);
    let mut sheet_starts =
        records(&stream).filter(|(kind, _)| *kind == SHEET).map(|(_, data)| data.first_chunk().copied());
    for sheet in workbook.sheets_metadata().to_vec() {
        let start = sheet_starts.next().flatten().map(u32::from_le_bytes);
        let sheet_stream = start.and_then(|start| stream.get(start as usize..)).unwrap_or_default();
        let styles = styles_of_numbers(sheet_stream);
        let runs = superscripts.in_sheet(sheet_stream);
        let mut writer = SheetWriter::begin_excel(&sheet, out)?;
        let cells = workbook.worksheet_range(&sheet.name).map_err(Unreadable::damaged)?;
        let (top, left) = cells.start().unwrap_or_default();
        for (row, column, value) in cells.used_cells() {
            let position = (top as usize + row, left as usize + column);
            let style = styles.get(&position).copied().unwrap_or(usize::MAX);
            let mut text = formats.show(value, style);
            if let Some(runs) = runs.get(&position) {
                text = with_marks(&text, runs);
            }
            writer.put(position.0, position.1, text, out)?;
        }
        writer.finish_row(out)?;
    }
    Ok(())
}

/// Returns the type and the data of each record, up to the end of the part that begins here. A chart in a sheet is a
/// part inside that part, and is left out.
pub(super) fn records(mut stream: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    let mut depth = 0;
    std::iter::from_fn(move || {
        loop {
            let kind = word(stream, 0)? as u16;
            let (data, rest) = stream.get(4..)?.split_at_checked(word(stream, 1)?)?;
            stream = rest;
            match kind {
                START_OF_SHEET => depth += 1,
                END_OF_SHEET if depth <= 1 => return None,
                END_OF_SHEET => depth -= 1,
                _ if depth == 1 => return Some((kind, data)),
                _ => {}
            }
        }
    })
    .fuse()
}

/// Returns the number of two bytes that has this index in the data.
pub(super) fn word(data: &[u8], index: usize) -> Option<usize> {
    Some(u16::from_le_bytes(*data.get(2 * index..)?.first_chunk()?).into())
}

pub fn number_formats(stream: &[u8], is_from_1904: bool) -> NumberFormats {
    let of_kind = |wanted| records(stream).filter(move |(kind, _)| *kind == wanted).map(|(_, data)| data);
    // A format has its id, its length, a byte that says whether its characters take two bytes, and the characters.
    let read_format = |data: &[u8]| {
        let (is_wide, text) = data.get(4..)?.split_first()?;
        let code = match is_wide & 1 {
            0 => encoding_rs::mem::decode_latin1(text),
            _ => encoding_rs::UTF_16LE.decode_without_bom_handling(text).0,
        };
        Some((word(data, 0)?, code.into_owned()))
    };
    let codes: HashMap<usize, String> = of_kind(FORMAT).filter_map(read_format).collect();
    let ids = of_kind(STYLE).map(|data| word(data, 1).unwrap_or(0));
    NumberFormats::new(ids.map(|id| (id as u32, codes.get(&id).map(String::as_str))), is_from_1904)
}

/// Returns the style of each cell of a sheet that holds a number, by its row and column.
pub fn styles_of_numbers(sheet: &[u8]) -> HashMap<(usize, usize), usize> {
    let mut styles = HashMap::new();
    for (kind, data) in records(sheet) {
        // Each record begins with the row and the column. Then comes the style, and in a series one for every six bytes.
        let count = match kind {
            FORMULA | NUMBER | SHORT_NUMBER => 1,
            SHORT_NUMBERS => data.len().saturating_sub(6) / 6,
            _ => 0,
        };
        let cell = |index| Some(((word(data, 0)?, word(data, 1)? + index), word(data, 2 + 3 * index)?));
        styles.extend((0..count).filter_map(cell));
    }
    styles
}
