//! Reads OpenDocument spreadsheets. The format stores each cell's text as it is shown, beside its value. calamine
//! gives only the value, and holds the whole sheet in memory, so the XML is read here as a stream.

use std::collections::HashSet;
use std::io::BufRead;

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};

use super::{MAX_COLUMNS, SheetWriter, attribute, with_sign};
use crate::extraction::Unreadable;
use crate::extraction::exponents::{is_raised, with_exponent_mark};
use crate::extraction::writer::{TextWriter, Written};

/// Where the stream is in the spreadsheet. A row or a cell may stand for several that are alike.
#[derive(Default)]
struct Position {
    sheet: Option<SheetWriter>,
    row: usize,
    row_repeats: usize,
    /// The cells of this row that have any text, with their columns.
    cells: Vec<(usize, String)>,
    column: usize,
    cell_repeats: usize,
    cell_text: String,
    /// The cell's value, which is shown if the cell has no text.
    cell_value: Option<String>,
    is_in_paragraph: bool,
    is_in_superscript: bool,
    /// The name of the style that is being defined. All styles come before the first sheet.
    style: Option<String>,
    raised_styles: HashSet<String>,
}

pub fn write(xml: impl BufRead, out: &mut TextWriter) -> Written {
    let mut reader = Reader::from_reader(xml);
    reader.config_mut().expand_empty_elements = true;
    let mut position = Position::default();
    let mut buffer = Vec::new();
    loop {
        buffer.clear();
        match reader.read_event_into(&mut buffer).map_err(Unreadable::damaged)? {
            // Comments and drawings have paragraphs too, which are no part of their cell.
            Event::Start(tag)
                if matches!(
                    tag.local_name().into_inner(),
                    "annotation" | "frame" | "shapes" | "tracked-changes"
                ) =>
            {
                reader.read_to_end_into(tag.name(), &mut Vec::new()).map_err(Unreadable::damaged)?;
            }
            Event::Start(tag) => position.start(&tag, out)?,
            Event::End(tag) => position.end(tag.local_name().into_inner(), out)?,
            Event::Text(text) if position.is_in_superscript => {
                position.cell_text += &with_exponent_mark(&position.cell_text, &text);
            }
            Event::Text(text) if position.is_in_paragraph => position.cell_text += &text,
            Event::GeneralRef(entity) if position.is_in_paragraph => {
                position.cell_text += &unescape(&format!("&{};", &*entity)).map_err(Unreadable::damaged)?;
            }
            Event::Eof if position.sheet.is_some() => {
                return Err(Unreadable::damaged("it ends inside a sheet"));
            }
            Event::Eof => return Ok(()),
            _ => {}
        }
    }
}

impl Position {
    fn start(&mut self, tag: &BytesStart, out: &mut TextWriter) -> Written {
        let repeats =
            |name| attribute(tag, name).and_then(|count| count.parse::<u32>().ok()).unwrap_or(1) as usize;
        match tag.local_name().into_inner() {
            "style" => self.style = attribute(tag, "name"),
            "text-properties" if attribute(tag, "text-position").as_deref().is_some_and(is_raised) => {
                self.raised_styles.extend(self.style.take());
            }
            "span" => {
                self.is_in_superscript =
                    attribute(tag, "style-name").is_some_and(|style| self.raised_styles.contains(&style));
            }
            "table" => {
                let sheet = SheetWriter::begin(&attribute(tag, "name").unwrap_or_default(), false, out)?;
                let raised_styles = std::mem::take(&mut self.raised_styles);
                *self = Self { sheet: Some(sheet), raised_styles, ..Self::default() };
            }
            "table-row" => self.row_repeats = repeats("number-rows-repeated"),
            "table-cell" | "covered-table-cell" => {
                self.cell_repeats = repeats("number-columns-repeated");
                self.cell_value = attribute(tag, "value").filter(|value| !value.trim().is_empty());
                self.cell_text.clear();
            }
            "p" => self.is_in_paragraph = true,
            "s" | "tab" | "line-break" => self.cell_text.push(' '),
            _ => {}
        }
        Ok(())
    }

    fn end(&mut self, name: &str, out: &mut TextWriter) -> Written {
        let Some(sheet) = &mut self.sheet else { return Ok(()) };
        match name {
            "span" => self.is_in_superscript = false,
            "p" => {
                self.is_in_paragraph = false;
                self.cell_text.push(' ');
            }
            "table-cell" | "covered-table-cell" => {
                let shown = Some(self.cell_text.trim()).filter(|text| !text.is_empty());
                let end = self.column + self.cell_repeats;
                if let Some(text) = shown.or(self.cell_value.as_deref()) {
                    let text =
                        with_sign(text, self.cell_value.as_ref().is_some_and(|value| value.starts_with('-')));
                    self.cells
                        .extend((self.column..end.min(MAX_COLUMNS)).map(|column| (column, text.clone())));
                }
                self.column = end;
            }
            "table-row" => {
                let end = self.row + self.row_repeats;
                for row in (self.row..end).take_while(|_| !self.cells.is_empty()) {
                    self.cells
                        .iter()
                        .try_for_each(|(column, text)| sheet.put(row, *column, text.clone(), out))?;
                }
                self.cells.clear();
                self.row = end;
                self.column = 0;
            }
            "table" => {
                sheet.finish_row(out)?;
                self.sheet = None;
            }
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::extraction::writer::text_written_by;

    #[test]
    fn repeated_and_empty_cells_keep_their_places() {
        let xml = r#"<t:table t:name="R&amp;D">
            <t:table-row><t:table-cell t:number-columns-repeated="2"/><t:table-cell><o:annotation><t:p>note</t:p></o:annotation><t:p>12%</t:p></t:table-cell></t:table-row>
            <t:table-row t:number-rows-repeated="3"><t:table-cell t:number-columns-repeated="16000"/></t:table-row>
            <t:table-row t:number-rows-repeated="2"><t:table-cell t:number-columns-repeated="2"><t:p>a|b</t:p></t:table-cell></t:table-row>
            <t:table-row t:number-rows-repeated="4000000000"><t:table-cell/><t:table-cell o:value=" "/></t:table-row></t:table>"#;
        assert_eq!(
            text_written_by(|out| write(xml.as_bytes(), out)),
            "@sheet 1: R&D\n1: | | | 12% |\n5: | a\\|b | a\\|b | |\n6: | a\\|b | a\\|b | |\n"
        );
    }
}
