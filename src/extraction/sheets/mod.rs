//! Reads spreadsheets. Each row is one line that begins with the row's number, and each cell reads as the sheet shows
//! it. Rows are written as they are parsed, so a long sheet needs no more memory than a short one.

pub mod ods;
pub mod xls;
pub mod xls_superscripts;
pub mod xlsx;

use calamine::{Data, Sheet, SheetVisible};
use quick_xml::XmlVersion;
use quick_xml::events::BytesStart;
use ssfmt::ast::FormatPart;
use ssfmt::{DateSystem, FormatOptions, NumberFormat};

use super::writer::{TextWriter, Written, table_row};

/// No spreadsheet program has more columns.
const MAX_COLUMNS: usize = 16_384;
/// A short row is filled up with empty cells to the width of the rows before it, but no further than this.
const MAX_PADDED_COLUMNS: usize = 64;

/// Collects the cells of one sheet, which must come row by row, and writes each row that has any.
struct SheetWriter {
    /// The index of the row that is being collected, from 0.
    row: usize,
    cells: Vec<String>,
    widest: usize,
}

impl SheetWriter {
    fn begin(name: &str, is_hidden: bool, out: &mut TextWriter) -> Result<Self, super::Unreadable> {
        out.section("sheet", &format!("{}: {name}", if is_hidden { ", hidden" } else { "" }))?;
        Ok(Self { row: 0, cells: Vec::new(), widest: 0 })
    }

    fn begin_excel(sheet: &Sheet, out: &mut TextWriter) -> Result<Self, super::Unreadable> {
        Self::begin(&sheet.name, sheet.visible != SheetVisible::Visible, out)
    }

    fn put(&mut self, row: usize, column: usize, text: String, out: &mut TextWriter) -> Written {
        if text.trim().is_empty() || column >= MAX_COLUMNS {
            return Ok(());
        } else if row != self.row {
            self.finish_row(out)?;
            self.row = row;
        }
        self.cells.resize(self.cells.len().max(column + 1), String::new());
        self.cells[column] = text;
        Ok(())
    }

    fn finish_row(&mut self, out: &mut TextWriter) -> Written {
        if self.cells.is_empty() {
            return Ok(());
        }
        self.widest = self.widest.max(self.cells.len()).min(MAX_PADDED_COLUMNS);
        self.cells.resize(self.cells.len().max(self.widest), String::new());
        let line = format!("{}: {}", self.row + 1, table_row(&self.cells));
        self.cells.clear();
        out.line(&line)
    }
}

/// The number formats of an Excel workbook, by the index of the style that has each.
pub struct NumberFormats {
    by_style: Vec<Option<NumberFormat>>,
    options: FormatOptions,
}

impl NumberFormats {
    /// Takes the id of each style's format, and its code if the workbook defines that itself.
    fn new<'a>(styles: impl Iterator<Item = (u32, Option<&'a str>)>, is_from_1904: bool) -> Self {
        let parse = |(id, code): (u32, Option<&str>)| {
            let code = match id {
                // These two formats follow the reader's region, so only an unambiguous spelling is right for everybody.
                14 => "yyyy-mm-dd",
                22 => "yyyy-mm-dd hh:mm",
                _ => code.or(ssfmt::format_code_from_id(id))?,
            };
            NumberFormat::parse(code).ok().filter(|_| !code.eq_ignore_ascii_case("general"))
        };
        let date_system = if is_from_1904 { DateSystem::Date1904 } else { DateSystem::Date1900 };
        Self {
            by_style: styles.map(parse).collect(),
            options: FormatOptions { date_system, ..FormatOptions::default() },
        }
    }

    fn show(&self, value: &Data, style: usize) -> String {
        let number = match value {
            Data::Int(number) => *number as f64,
            Data::Float(number) => *number,
            Data::DateTime(date) => date.as_f64(),
            Data::Bool(is_true) => return is_true.to_string().to_uppercase(),
            other => return other.to_string(),
        };
        let format = self.by_style.get(style).and_then(Option::as_ref);
        let shown = format.and_then(|format| format.try_format(rounded(number, format), &self.options).ok());
        match (shown, value) {
            (Some(text), _) => with_sign(&text, number < 0.0),
            (None, Data::DateTime(date)) => {
                let (year, month, day, hour, minute, second, _) = date.to_ymd_hms_milli();
                format!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
            }
            // A sheet keeps 15 digits, which hides the error in a sum such as 0.1 + 0.2.
            (None, _) => format!("{number:.14e}").parse().unwrap_or(number).to_string(),
        }
    }
}

/// Returns a number as an Excel format shows it. A chart stores its figures with such formats.
pub fn formatted(number: f64, code: &str) -> String {
    NumberFormats::new([(0, Some(code))].into_iter(), false).show(&Data::Float(number), 0)
}

/// Rounds a number for a format that shows whole thousands or millions, where ssfmt would cut it off.
fn rounded(number: f64, format: &NumberFormat) -> f64 {
    let parts = format.sections().first().map_or(&[][..], |section| &section.parts);
    let after_digits = parts.iter().rev().take_while(|part| !matches!(part, FormatPart::Digit(_)));
    let commas = after_digits.filter(|part| matches!(part, FormatPart::ThousandsSeparator)).count();
    if commas == 0 || format.is_date_format() || parts.contains(&FormatPart::DecimalPoint) {
        return number;
    }
    let unit = 1000_f64.powf(commas as f64);
    (number / unit).round() * unit
}

/// Gives a minus sign to a negative number whose format shows that only by a colour.
fn with_sign(shown: &str, is_negative: bool) -> String {
    let lacks_sign =
        is_negative && shown.contains(|c| ('1'..='9').contains(&c)) && !shown.contains(['-', '−', '–', '(']);
    if lacks_sign { format!("-{}", shown.trim_start()) } else { shown.to_owned() }
}

/// Returns the value of a tag's attribute, whatever its namespace.
fn attribute(tag: &BytesStart, name: &str) -> Option<String> {
    let mut attributes = tag.attributes();
    let found =
        attributes.with_checks(false).flatten().find(|found| found.key.local_name().into_inner() == name)?;
    Some(found.normalized_value(XmlVersion::Explicit1_0).ok()?.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_as_the_sheet_shows_them() {
        for (id, code, number, expected) in [
            (0, None, 0.1 + 0.2, "0.3"),
            (0, None, 4_006_381_333_931.0, "4006381333931"),
            (10, None, 0.1234, "12.34%"),
            (14, None, 45_717.0, "2025-03-01"),
            (164, Some("dd\\.mm\\.yyyy"), 45_717.0, "01.03.2025"),
            (165, Some("#,##0.00\\ [$€-407]"), -1234.5, "-1,234.50 €"),
            (166, Some("00000"), 1067.0, "01067"),
            (46, None, 1.5, "36:00:00"),
            (167, Some("0;[Red]0"), -500.0, "-500"),
            (168, Some("0;(0)"), -500.0, "(500)"),
            (169, Some("#,##0,\"k\""), 1_234_567.0, "1,235k"),
            (170, Some("0,,\"M\""), -2_600_000.0, "-3M"),
            (171, Some("0.0,"), 1_949.0, "1.9"),
        ] {
            let formats = NumberFormats::new([(id, code)].into_iter(), false);
            assert_eq!(formats.show(&Data::Float(number), 0), expected);
        }
    }
}
