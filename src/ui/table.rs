//! Lines up rows of text.

use unicode_width::UnicodeWidthStr;

use super::style::is_printable_ascii;
use super::{Palette, Tone, sanitize};

/// Formats rows as aligned columns under a header. Each cell has its own tone. The last column is not padded,
/// so it may be long.
pub fn table<const N: usize>(palette: Palette, header: [&str; N], rows: Vec<[(Tone, String); N]>) -> String {
    let header = header.map(|title| (Tone::Strong, title.to_owned()));
    let cell = |(tone, text): (Tone, String)| {
        let is_ascii = is_printable_ascii(&text);
        let text = if is_ascii { text } else { sanitize(&text).replace(['\n', '\t'], " ") };
        (tone, if is_ascii { text.len() } else { text.width() }, text)
    };
    let rows: Vec<[(Tone, usize, String); N]> =
        [header].into_iter().chain(rows).map(|row| row.map(cell)).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].1).max().unwrap_or(0));
    let mut table = String::new();
    for row in &rows {
        let mut gap = 0;
        for ((tone, width, text), column_width) in row.iter().zip(widths) {
            table += &" ".repeat(gap);
            table += &palette.paint(*tone, text);
            gap = column_width - width + 2;
        }
        table.truncate(table.trim_end_matches(' ').len());
        table.push('\n');
    }
    table.pop();
    table
}
