//! PDF and office files, as the tools, attachments and citations read them.

use std::io::Write;

use crate::support::*;

const DEAL: [&str; 3] = [
    "The parties agree.",
    "A rebate applies from March.\nCity\t2023\t2024\nLeeds\t\t807\nYork\t195\t148",
    "",
];

fn read(path: &str) -> Answer {
    call("read_file", json!({"path": path}))
}

fn archive(parts: &[(&str, &str)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, text) in parts {
        zip.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(text.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[test]
fn a_pdf_is_read_searched_looked_at_and_attached_by_its_pages() {
    let rig = Rig::new(steps([
        call("read_file", json!({"path": "deal.PDF", "page": 2})),
        call("search_files", json!({"pattern": "rebate"})),
        call("search_files", json!({"pattern": "absent"})),
        call("read_file", json!({"path": "deal.PDF", "page": 9})),
        call("vision", json!({"image_url": "deal.PDF", "page": 3})),
    ]));
    rig.write("deal.PDF", pdf(&DEAL));
    rig.run(&["run", "go", "--attach", "deal.PDF"]);
    let last = rig.last();
    has(&last.goal, &["[page 1]\nThe parties agree."]);
    has(
        &last.results[0],
        &["has 3 pages", "[page 2]\nA rebate", "| Leeds | | 807 |", "[page 3]\n[This page has no text."],
    );
    assert!(!last.results[0].contains("parties"));
    has(&last.results[1], &["deal.PDF:", "[page 2] A rebate applies"]);
    has(&last.results[2], &["some text was not searched", "pages with no text"]);
    has(&last.results[3], &["has no page 9"]);
    assert_eq!(last.images.len(), 1, "{}", last.results[4]);
}

#[test]
fn a_file_that_cannot_be_read_names_the_cause() {
    let mut encrypted = cfb::CompoundFile::create(std::io::Cursor::new(Vec::new())).unwrap();
    encrypted.create_stream("EncryptedPackage").unwrap();
    let encrypted = encrypted.into_inner().into_inner();
    let whole = archive(&[("word/document.xml", "<document><body/></document>")]);
    let huge = archive(&[("word/document.xml", &" ".repeat(65 << 20))]);
    let cases: [(&str, &[u8], &str); 5] = [
        ("locked.xlsx", &encrypted, "is encrypted"),
        ("half.docx", &whole[..whole.len() / 2], "is damaged"),
        ("huge.docx", &huge, "64"),
        ("empty.pdf", b"", "is empty"),
        ("broken.pdf", b"%PDF-1.7 and no more", "is damaged"),
    ];
    let rig = Rig::new(steps([together(cases.map(|(name, ..)| read(name)))]));
    cases.iter().for_each(|(name, bytes, _)| rig.write(name, bytes));
    for (result, (name, _, cause)) in rig.results().iter().zip(cases) {
        has(result, &[name, cause]);
    }
    has(&rig.start(&["run", "go", "--attach", "locked.xlsx"]).finish(2).err, &["locked.xlsx is encrypted"]);
}

#[test]
fn a_quotation_from_a_page_is_checked_and_sent_back_once() {
    let rig = Rig::new(steps([
        say(
            "It says \"A rebate applies from March\" (deal.pdf, p. 1).\n\nAnd \"no rebate is ever paid\" (deal.pdf, p. 2).",
        ),
        say("It says \"A rebate applies from March\" ([the deal](papers/deal.pdf#page=2))."),
    ]));
    rig.write("papers/deal.pdf", pdf(&DEAL));
    let printed = rig.run(&["run", "go", "--json"]);
    has(&rig.last().said.concat(), &["deal.pdf#page=1", "(it is on page 2)", "no rebate is ever paid"]);
    let finished = &events(&printed.out, "finished")[0];
    assert_eq!(finished["citations"], json!([{"url": "papers/deal.pdf#page=2", "status": "read"}]));
    assert_eq!(finished["unfound_quotes"], Value::Null);
}

#[test]
fn the_knowledge_base_finds_and_reads_its_documents_and_never_changes_them() {
    let rig = Rig::new(steps([
        call("search_knowledge", json!({"query": "rebate"})),
        call("recall_knowledge", json!({"name": "raw/deal.pdf"})),
        call("update_knowledge", json!({"name": "deal.pdf", "content": "x"})),
    ]));
    let filler = "Nothing of interest stands on this line.\n".repeat(8);
    rig.write("knowledge/raw/deal.pdf", pdf(&[&filler, &format!("{filler}A rebate applies.")]));
    let results = rig.results();
    has(&results[0], &["raw/deal.pdf", "[page 2]", "rebate"]);
    has(&results[1], &["[page 2]", "A rebate applies."]);
    has(&results[2], &["is a document"]);
    assert_eq!(rig.listing(&["knowledge", "list"]).len(), 0);
}

/// A flat OpenDocument file, which LibreOffice converts to each format.
fn flat(kind: &str, styles: &str, body: &str) -> String {
    let spaces = [
        ("office", "office"),
        ("text", "text"),
        ("table", "table"),
        ("style", "style"),
        ("number", "datastyle"),
        ("draw", "drawing"),
        ("presentation", "presentation"),
        ("svg", "svg-compatible"),
        ("fo", "xsl-fo-compatible"),
    ];
    let spaces: String = spaces
        .map(|(prefix, name)| format!(" xmlns:{prefix}=\"urn:oasis:names:tc:opendocument:xmlns:{name}:1.0\""))
        .concat();
    format!(
        "<?xml version=\"1.0\"?><office:document{spaces} office:version=\"1.2\" office:mimetype=\"application/vnd.oasis.opendocument.{kind}\">\
         <office:automatic-styles>{styles}</office:automatic-styles><office:body><office:{kind}>{body}</office:{kind}></office:body></office:document>"
    )
}

fn text_row(cells: &[&str]) -> String {
    let cell = |text: &&str| {
        format!("<table:table-cell office:value-type='string'><text:p>{text}</text:p></table:table-cell>")
    };
    format!("<table:table-row>{}</table:table-row>", cells.iter().map(cell).collect::<String>())
}

fn slide(text: &str) -> String {
    format!(
        "<draw:page><draw:frame svg:x='1cm' svg:y='1cm' svg:width='20cm' svg:height='3cm'><draw:text-box><text:p>{text}</text:p></draw:text-box></draw:frame></draw:page>"
    )
}

/// Has LibreOffice save `source` in each format, and returns what `read_file` makes of each.
fn read_as_saved<const N: usize>(source: &str, contents: String, formats: [&str; N]) -> Vec<String> {
    let rig = Rig::new(steps([together(formats.map(|format| read(&format!("a.{format}"))))]));
    rig.write(source, contents);
    for format in formats {
        let profile = format!("-env:UserInstallation=file://{}/office", rig.root.display());
        let mut office = std::process::Command::new("soffice");
        let saved = office
            .args([&profile, "--headless", "--convert-to", format, source])
            .current_dir(&rig.work)
            .output();
        assert!(saved.is_ok_and(|saved| saved.status.success()), "this test needs LibreOffice");
    }
    rig.results()
}

#[test]
#[ignore = "needs LibreOffice"]
fn a_sheet_that_libreoffice_saved_reads_as_it_is_shown() {
    let styles = "<number:date-style style:name='D'><number:day number:style='long'/><number:text>.</number:text><number:month number:style='long'/>\
        <number:text>.</number:text><number:year number:style='long'/></number:date-style>\
        <number:percentage-style style:name='P'><number:number number:decimal-places='1' number:min-integer-digits='1'/><number:text>%</number:text></number:percentage-style>\
        <style:style style:name='date' style:family='table-cell' style:data-style-name='D'/><style:style style:name='share' style:family='table-cell' style:data-style-name='P'/>";
    let row = "<table:table-row><table:table-cell table:style-name='date' office:value-type='date' office:date-value='2026-03-04'/><table:table-cell/>\
        <table:table-cell table:style-name='share' office:value-type='percentage' office:value='0.125'/></table:table-row>";
    let body = format!(
        "<table:table table:name='Sales'>{}{row}</table:table><table:table table:name='Notizen'>{}</table:table>",
        text_row(&["Day", "Shop", "Share"]),
        text_row(&["Größe"])
    );
    for text in read_as_saved("a.fods", flat("spreadsheet", styles, &body), ["xlsx", "xls", "ods"]) {
        has(
            &text,
            &[
                "[sheet 1: Sales]\n1: | Day | Shop | Share |\n2: | 04.03.2026 | | 12.5% |",
                "[sheet 2: Notizen]\n1: | Größe |",
            ],
        );
    }
}

#[test]
#[ignore = "needs LibreOffice"]
fn a_text_that_libreoffice_saved_keeps_its_pages_and_columns() {
    let styles = "<style:style style:name='new' style:family='paragraph'><style:paragraph-properties fo:break-before='page'/></style:style>";
    let rows = [["City", "2023", "2024"], ["Leeds", "", "807"], ["York", "195", "148"]]
        .map(|cells| text_row(&cells))
        .concat();
    let body = format!(
        "<text:h text:outline-level='1'>Terms</text:h><text:p>A rebate applies.</text:p><text:p text:style-name='new'>Figures follow.</text:p>\
         <table:table><table:table-column table:number-columns-repeated='3'/>{rows}</table:table>"
    );
    for text in read_as_saved("a.fodt", flat("text", styles, &body), ["docx", "odt", "pdf"]) {
        has(&text, &["Terms", "A rebate applies.\n\n[page 2]\nFigures follow.", "| Leeds | | 807 |"]);
    }
}

#[test]
#[ignore = "needs LibreOffice"]
fn a_contract_keeps_its_clause_numbers_struck_words_and_wrapped_cells() {
    let styles = "<style:style style:name='old' style:family='text'><style:text-properties style:text-line-through-style='solid'/></style:style>\
        <style:style style:name='box' style:family='table-cell'><style:table-cell-properties fo:border='0.5pt solid #000000'/></style:style>\
        <text:list-style style:name='L'><text:list-level-style-number text:level='1' style:num-prefix='§ ' style:num-format='1'/>\
        <text:list-level-style-number text:level='2' style:num-suffix=')' style:num-format='a' text:display-levels='2'/></text:list-style>";
    let long = "Either party may end this agreement by giving three months of written notice to the other party at any time";
    let rows = [["Notice", long], [long, "Fee"]]
        .map(|cells| text_row(&cells))
        .concat()
        .replace("<table:table-cell ", "<table:table-cell table:style-name='box' ");
    let body = format!(
        "<text:list text:style-name='L'><text:list-item><text:p>Term</text:p><text:list><text:list-item><text:p>Price <text:span text:style-name='old'>249</text:span></text:p>\
         </text:list-item></text:list></text:list-item></text:list><table:table><table:table-column table:number-columns-repeated='2'/>{rows}</table:table>"
    );
    let texts = read_as_saved("a.fodt", flat("text", styles, &body), ["docx", "odt", "pdf"]);
    texts.iter().for_each(|text| has(text, &[&format!("| Notice | {long} |\n| {long} | Fee |")]));
    texts[..2].iter().for_each(|text| has(text, &["§ 1 Term", "1.a) Price ~~249~~"]));
}

#[test]
#[ignore = "needs LibreOffice"]
fn slides_that_libreoffice_saved_are_numbered() {
    for text in read_as_saved(
        "a.fodp",
        flat("presentation", "", &["Welcome", "Sales rose"].map(slide).concat()),
        ["pptx", "odp"],
    ) {
        has(&text, &["[slide 1]\nWelcome", "[slide 2]\nSales rose"]);
    }
}

#[test]
#[ignore = "needs LibreOffice"]
fn an_exponent_keeps_its_value_in_each_format() {
    let styles = [("up", "super 58%"), ("lifted", "33% 80%"), ("down", "sub 58%")].map(|(name, position)| {
        format!("<style:style style:name='{name}' style:family='text'><style:text-properties style:text-position='{position}'/></style:style>")
    }).concat() + "<style:style style:name='old' style:family='text'><style:text-properties style:text-line-through-style='solid'/></style:style>";
    let span = |style: &str, text: &str| format!("<text:span text:style-name='{style}'>{text}</text:span>");
    let pieces = [
        ("10", "up", "6"),
        ("10", "lifted", "-12"),
        ("CO", "down", "2"),
        ("2", "up", "n-1"),
        ("2", "up", "nd"),
    ];
    let figures = pieces.map(|(base, style, text)| base.to_owned() + &span(style, text)).join(", ");
    let expected = "10^6, 10^-12, CO2, 2^(n-1), 2nd";

    let text = flat("text", &styles, &format!("<text:p>{figures}</text:p>"));
    for text in read_as_saved("a.fodt", text, ["docx", "odt", "pdf"]) {
        has(&text, &[expected]);
    }
    let slides = flat("presentation", &styles, &slide(&format!("{figures} {}", span("old", "249"))));
    for text in read_as_saved("a.fodp", slides, ["pptx", "odp"]) {
        has(&text, &[expected, "~~249~~"]);
    }
    // In an .xls, a long text spreads the table of texts over several records.
    let long = text_row(&[&"ж".repeat(5_000)]);
    let row = long + &text_row(&[&figures, "106", &format!("10{}", span("up", "6"))]);
    let sheet = flat("spreadsheet", &styles, &format!("<table:table table:name='S'>{row}</table:table>"));
    for text in read_as_saved("a.fods", sheet, ["xlsx", "xls", "ods"]) {
        has(&text, &[&format!("| {expected} | 106 | 10^6 |")]);
    }
}

#[test]
fn word_marks_equations_and_styled_superscripts_but_no_line_that_is_raised_as_a_whole() {
    let equation = "<oMath><sSup><e><r><t>10</t></r></e><sup><r><t>n+1</t></r></sup></sSup></oMath>";
    let styled = "<r><t>10</t></r><r><rPr><rStyle val='up'/></rPr><t>6</t></r>";
    let lifted = ["2024: 1,", "250"]
        .map(|text| format!("<r><rPr><position val='8'/></rPr><t>{text}</t></r>"))
        .concat();
    let document =
        format!("<document><body><p>{equation}</p><p>{styled}</p><p>{lifted}</p></body></document>");
    let styles = "<styles><style styleId='up'><rPr><vertAlign val='superscript'/></rPr></style></styles>";
    let links = "<Relationships><Relationship Id='1' Type='x/styles' Target='styles.xml'/></Relationships>";
    let rig = Rig::new(steps([read("a.docx")]));
    let parts = [
        ("word/document.xml", &*document),
        ("word/styles.xml", styles),
        ("word/_rels/document.xml.rels", links),
    ];
    rig.write("a.docx", archive(&parts));
    has(&rig.results()[0], &["10^(n+1)", "10^6", "\n2024: 1,250"]);
}

#[test]
fn an_embedded_object_leaves_a_note() {
    let content =
        "<content><body><text><p>So <frame><object href='./Object 1'/></frame></p></text></body></content>";
    let rig = Rig::new(steps([read("a.odt")]));
    rig.write(
        "a.odt",
        archive(&[("mimetype", "application/vnd.oasis.opendocument.text"), ("content.xml", content)]),
    );
    has(&rig.results()[0], &["So [an equation or a chart, which is not shown]"]);
}

#[test]
fn an_exponent_is_marked_in_a_sheet_that_holds_its_own_texts() {
    let runs = "<r><t>R&amp;D 10</t></r><r><rPr><vertAlign val='superscript'/></rPr><t>6</t></r><r><t xml:space='preserve'> J</t></r>";
    let cells = format!("<c r='A1' t='inlineStr'><is>{runs}</is></c><c r='B1'><v>106</v></c>");
    let sheet = format!("<worksheet><sheetData><row r='1'>{cells}</row></sheetData></worksheet>");
    let link = |kind: &str, target: &str| {
        let kind = format!("http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}");
        format!("<Relationships><Relationship Id='rId1' Type='{kind}' Target='{target}'/></Relationships>")
    };
    let rig = Rig::new(steps([read("a.xlsx")]));
    let parts = [
        ("_rels/.rels", &*link("officeDocument", "xl/workbook.xml")),
        (
            "xl/workbook.xml",
            "<workbook xmlns:r='r'><sheets><sheet name='S' r:id='rId1'/></sheets></workbook>",
        ),
        ("xl/_rels/workbook.xml.rels", &link("worksheet", "worksheets/sheet1.xml")),
        ("xl/worksheets/sheet1.xml", &sheet),
    ];
    rig.write("a.xlsx", archive(&parts));
    has(&rig.results()[0], &["| R&D 10^6 J | 106 |"]);
}
