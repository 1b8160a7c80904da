//! Reads a PowerPoint file: the text, tables, charts and speaker's notes of each slide, in the order of the show.

use roxmltree::Node;

use super::archive::{
    Archive, Relationship, append_link, attribute, child, name, outermost, parse, target_of,
};
use super::exponents::{is_raised, with_exponent_mark};
use super::sheets::formatted;
use super::writer::{TextWriter, Written};

pub fn write(archive: &mut Archive, part: &str, out: &mut TextWriter) -> Written {
    let relationships = archive.relationships(part)?;
    let xml = archive.read(part)?;
    let presentation = parse(&xml)?;
    let slides = outermost(presentation.root(), "sldId");
    slides
        .into_iter()
        .filter_map(|slide| target_of(slide, &relationships))
        .try_for_each(|slide| write_slide(archive, slide, out))
}

fn write_slide(archive: &mut Archive, part: &str, out: &mut TextWriter) -> Written {
    let relationships = archive.relationships(part)?;
    let xml = archive.read(part)?;
    let slide = parse(&xml)?;
    let is_hidden = matches!(attribute(slide.root_element(), "show"), Some("0" | "false"));
    out.section("slide", if is_hidden { ", hidden" } else { "" })?;
    write_shapes(slide.root(), &relationships, out)?;
    for kind in ["chart", "diagramData", "notesSlide"] {
        for link in relationships.iter().filter(|link| link.kind == kind) {
            let own_relationships = archive.relationships(&link.target)?;
            let xml = archive.read(&link.target)?;
            let document = parse(&xml)?;
            match kind {
                "chart" => write_chart(document.root(), out)?,
                "notesSlide" => write_notes(document.root(), &own_relationships, out)?,
                _ => write_shapes(document.root(), &own_relationships, out)?,
            }
        }
    }
    Ok(())
}

fn write_shapes(parent: Node, relationships: &[Relationship], out: &mut TextWriter) -> Written {
    for node in parent.children() {
        match name(node) {
            "Fallback" => {}
            "sp" if is_number_or_thumbnail(node) => {}
            "pic" => {
                let description = child(node, "nvPicPr/cNvPr").and_then(|about| attribute(about, "descr"));
                out.line(&format!("[picture: {}]", description.unwrap_or("no description")))?;
            }
            "tr" => {
                // A cell that another one spans is stored too, so the columns stay in place.
                let cells = outermost(node, "tc").into_iter().map(|cell| text_of(cell, relationships));
                out.row(&cells.collect::<Vec<_>>())?;
            }
            "p" => out.text(&text_of(node, relationships))?,
            _ => write_shapes(node, relationships, out)?,
        }
    }
    Ok(())
}

/// Returns whether a shape only holds the slide's number or, on a page of notes, its picture.
fn is_number_or_thumbnail(shape: Node) -> bool {
    let placeholder = child(shape, "nvSpPr/nvPr/ph").and_then(|placeholder| attribute(placeholder, "type"));
    matches!(placeholder, Some("sldNum" | "sldImg"))
}

fn write_notes(root: Node, relationships: &[Relationship], out: &mut TextWriter) -> Written {
    let shapes = outermost(root, "sp").into_iter().filter(|shape| !is_number_or_thumbnail(*shape));
    let notes: String = shapes.map(|shape| text_of(shape, relationships)).collect();
    if notes.trim().is_empty() { Ok(()) } else { out.text(&format!("[notes: {}]", notes.trim())) }
}

/// Writes the figures behind a chart as a table, with a row for each series.
fn write_chart(root: Node, out: &mut TextWriter) -> Written {
    let title = outermost(root, "title").first().map(|title| text_of(*title, &[]));
    out.line(&format!("[chart: {}]", title.as_deref().unwrap_or("no title").trim()))?;
    let mut last_header = Vec::new();
    for series in outermost(root, "ser") {
        let points = |parts: [&str; 2]| {
            parts.iter().find_map(|part| child(series, part)).map(points).unwrap_or_default()
        };
        let header = [vec![String::new()], points(["cat", "xVal"])].concat();
        if header != last_header {
            out.row(&header)?;
            last_header = header;
        }
        out.row(&[vec![points(["tx"; 2]).concat()], points(["val", "yVal"])].concat())?;
    }
    Ok(())
}

/// Returns the values of a series by their positions. A point that is missing stays empty.
fn points(series: Node) -> Vec<String> {
    let format = outermost(series, "formatCode").first().and_then(|code| code.text());
    let mut values = Vec::new();
    for point in outermost(series, "pt") {
        let index =
            attribute(point, "idx").and_then(|index| index.parse::<u16>().ok()).map_or(0, usize::from);
        values.resize(values.len().max(index + 1), String::new());
        let value = child(point, "v").and_then(|value| value.text()).unwrap_or_default();
        values[index] += &match (value.parse(), format) {
            (Ok(number), Some(code)) => formatted(number, code),
            _ => value.to_owned(),
        };
    }
    values
}

fn text_of(parent: Node, relationships: &[Relationship]) -> String {
    let mut text = String::new();
    for node in parent.children() {
        match name(node) {
            "t" => text += node.text().unwrap_or_default(),
            "br" => text.push('\n'),
            "r" => append_run(node, relationships, &mut text),
            _ => text += &text_of(node, relationships),
        }
    }
    append_link(&mut text, child(parent, "rPr/hlinkClick").and_then(|link| target_of(link, relationships)));
    if name(parent) == "p" {
        text.push('\n');
    }
    text
}

/// Appends a stretch of words that have one format, and marks them if they are struck out or raised.
fn append_run(run: Node, relationships: &[Relationship], text: &mut String) {
    let property = |wanted| child(run, "rPr").and_then(|properties| attribute(properties, wanted));
    let mut words = text_of(run, relationships);
    if property("baseline").is_some_and(is_raised) {
        words = with_exponent_mark(text, &words);
    }
    if property("strike").is_some_and(|strike| strike != "noStrike") && !words.trim().is_empty() {
        text.extend(["~~", &words, "~~"]);
    } else {
        *text += &words;
    }
}
