//! Writes small PDF files.

/// A PDF with these pages. Each line of a page is a line of text, and a tab moves on to the next column.
pub fn pdf(pages: &[&str]) -> String {
    let kids: String = (0..pages.len()).map(|index| format!("{} 0 R ", 4 + 2 * index)).collect();
    let mut objects = vec![
        "<< /Type /Catalog /Pages 2 0 R >>".to_owned(),
        format!("<< /Type /Pages /Kids [{kids}] /Count {} >>", pages.len()),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>".to_owned(),
    ];
    for page in pages {
        let mut stream = String::new();
        for (row, line) in page.lines().enumerate() {
            for (column, words) in line.split('\t').enumerate() {
                stream +=
                    &format!("BT /F 12 Tf {} {} Td ({words}) Tj ET\n", 50 + 100 * column, 740 - 16 * row);
            }
        }
        let contents = objects.len() + 2;
        objects.push(format!(
            "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents {contents} 0 R /Resources << /Font << /F 3 0 R >> >> >>"
        ));
        objects.push(format!("<< /Length {} >>\nstream\n{stream}\nendstream", stream.len()));
    }
    let size = objects.len() + 1;
    let (mut file, mut table) = ("%PDF-1.4\n".to_owned(), format!("xref\n0 {size}\n0000000000 65535 f \n"));
    for (object, number) in objects.iter().zip(1..) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    format!("{file}{table}trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{}\n%%EOF", file.len())
}
