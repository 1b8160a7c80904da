//! Reads a Jupyter notebook: the source of each cell, and its outputs without their pictures.

use serde_json::Value;

use super::Unreadable;
use super::writer::{TextWriter, Written};
use crate::documents::{self, Screen};
use crate::messages::text::clip_bytes;

/// An output is cut to this size, so that a long one does not crowd out the code.
const MAX_OUTPUT_BYTES: usize = 2_000;

pub fn write(bytes: &[u8], out: &mut TextWriter) -> Written {
    let unknown = || Unreadable::damaged("it begins like no known format");
    let text = documents::decode(bytes)
        .ok()
        .filter(|text| text.trim_start().starts_with('{'))
        .ok_or_else(unknown)?;
    let notebook: Value = serde_json::from_str(&text).map_err(Unreadable::damaged)?;
    for cell in notebook["cells"].as_array().ok_or_else(|| Unreadable::damaged("it has no cells"))? {
        out.section("cell", &format!(": {}", cell["cell_type"].as_str().unwrap_or("code")))?;
        joined(&cell["source"]).lines().try_for_each(|line| out.line(line))?;
        for output in cell["outputs"].as_array().into_iter().flatten() {
            out.line("[output]")?;
            out.text(&clip_bytes(&describe(output), MAX_OUTPUT_BYTES))?;
        }
    }
    Ok(())
}

fn describe(output: &Value) -> String {
    let data = &output["data"];
    let image = data.as_object().and_then(|data| data.keys().find(|kind| kind.starts_with("image/")));
    match (output["output_type"].as_str(), image) {
        (Some("stream"), _) => Screen::render(&joined(&output["text"])),
        (Some("error"), _) => format!("{}: {}", joined(&output["ename"]), joined(&output["evalue"])),
        (_, Some(kind)) => format!("(a picture, as {kind})"),
        _ => joined(&data["text/plain"]),
    }
}

/// A notebook stores a text either whole or as a list of its lines.
fn joined(text: &Value) -> String {
    match text {
        Value::Array(lines) => lines.iter().filter_map(Value::as_str).collect(),
        other => other.as_str().unwrap_or_default().to_owned(),
    }
}
