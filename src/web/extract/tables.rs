//! Makes each table a plain grid with one row of headings, which is all that Markdown can hold.

use dom_query::{Document, Selection};

const MAX_SPAN: usize = 100;
/// The largest cell that is repeated across a span, so that spans cannot blow a page up.
const MAX_REPEATED_BYTES: usize = 300;

pub fn normalize(page: &Document) {
    // A cell of a Markdown table holds one line, so a table that lays out a page is taken apart.
    for table in page.select("table:has(table, pre, h1, h2, h3, p + p + p), table[role=presentation]").iter()
    {
        let parts = table.children().add_selection(&table.children().children());
        parts.add_selection(&parts.filter("tr").children()).add_selection(&table).rename("div");
    }
    for table in page.select("table").iter() {
        let rows: Vec<Selection> = table.select("tr").iter().filter(|row| cells(row).exists()).collect();
        let mut grid = grid(&rows);
        let width = grid.iter().map(Vec::len).max().unwrap_or(0);
        for row in &mut grid {
            row.resize(width, String::new());
        }
        let (headings, body) = grid.split_at(heading_rows(&rows));
        let heading = |column: usize| {
            let mut parts: Vec<&str> = headings.iter().map(|row| row[column].trim()).collect();
            parts.dedup();
            format!("<th>{}</th>", parts.join(" "))
        };
        let row = |row: &Vec<String>| format!("<tr><td>{}</td></tr>", row.join("</td><td>"));
        let heading: String = (0..width).map(heading).collect();
        let body: String = body.iter().map(row).collect();
        let caption = table
            .select("caption")
            .try_inner_html()
            .map(|caption| format!("<p>{caption}</p>"))
            .unwrap_or_default();
        table.replace_with_html(format!(
            "{caption}<table><thead><tr>{heading}</tr></thead><tbody>{body}</tbody></table>"
        ));
    }
}

fn cells<'a>(row: &Selection<'a>) -> Selection<'a> {
    row.children().filter("td, th")
}

/// Returns how many rows are headings. If a table has no headings at all, its first row serves as one.
fn heading_rows(rows: &[Selection]) -> usize {
    let is_heading = |row: &&Selection| {
        let has_data = cells(row).filter("td").iter().any(|cell| !cell.text().trim().is_empty());
        row.parent().is("thead") || (!has_data && cells(row).is("th"))
    };
    match rows.iter().take_while(is_heading).count() {
        0 => usize::from(rows.first().is_some_and(|row| !cells(row).is("th"))),
        all if all == rows.len() => 1,
        some => some,
    }
}

/// Returns the HTML of each cell, row by row. A cell that spans rows is repeated in each of them, and a
/// heading in each of its columns.
fn grid(rows: &[Selection]) -> Vec<Vec<String>> {
    // For each column, this holds the cell that spans down into it, and for how many more rows.
    let mut above: Vec<(String, usize)> = Vec::new();
    let mut grid = Vec::new();
    for row in rows {
        let mut line = Vec::new();
        let own = cells(row);
        let mut own = own.iter().peekable();
        while own.peek().is_some() || above.iter().skip(line.len()).any(|(_, left)| *left > 0) {
            if let Some((html, left @ 1..)) = above.get_mut(line.len()) {
                *left -= 1;
                line.push(html.clone());
                continue;
            }
            let Some(cell) = own.next() else {
                line.push(String::new());
                continue;
            };
            let span = |name| {
                cell.attr(name).and_then(|span| span.trim().parse().ok()).unwrap_or(1).clamp(1, MAX_SPAN)
            };
            let html = cell.inner_html().to_string();
            let copy = if html.len() > MAX_REPEATED_BYTES { "〃".to_owned() } else { html.clone() };
            let beside = if cell.is("th") && cells(row).length() > 1 { copy.clone() } else { String::new() };
            let columns = if line.len() < MAX_SPAN { span("colspan") } else { 1 };
            for (here, below) in
                [(html, copy)].into_iter().chain(std::iter::repeat_n((beside.clone(), beside), columns - 1))
            {
                above.resize(above.len().max(line.len() + 1), (String::new(), 0));
                above[line.len()] = (below, span("rowspan") - 1);
                line.push(here);
            }
        }
        grid.push(line);
    }
    grid
}
