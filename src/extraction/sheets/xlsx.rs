//! Reads the workbooks of Excel 2007 and later.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;

use calamine::{DataRef, Reader, SheetType, Xlsx, XlsxError};

use super::{NumberFormats, SheetWriter};
use crate::extraction::Unreadable;
use crate::extraction::writer::{TextWriter, Written};

type Workbook = Xlsx<BufReader<File>>;

pub fn write(file: File, out: &mut TextWriter) -> Written {
    let mut workbook = Workbook::new(BufReader::new(file)).map_err(Unreadable::damaged)?;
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
    workbook: &mut Workbook,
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
