//! Finds the cells of a new spreadsheet that would act when it is opened. The kernel keeps the usual libraries from
//! making formulas of data, but code can also write a file by itself.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use regex_automata::meta::Regex;

use crate::messages::text::one_line;
use crate::sandbox::{Access, PathPolicy};

/// This much of each file, or of each sheet in it, is looked at.
const MAX_BYTES: u64 = 16 << 20;
const MAX_FILES: usize = 20;
/// Matches the functions that reach outside a spreadsheet, and the form in which it starts a program.
const ACTIVE: &str = r#"(?:HYPERLINK|WEBSERVICE|IMPORT[A-Z]+|IMAGE|DDE[A-Z]*)\(|[a-z]+\|(?:'|&apos;)"#;

/// Returns a note for the model about each of these files that has such a cell.
pub fn notes(paths: &PathPolicy, files: &[String]) -> Vec<String> {
    let spreadsheets = files
        .iter()
        .filter(|name| [".csv", ".tsv", ".xlsx"].iter().any(|end| name.to_lowercase().ends_with(end)));
    let note = |name: &String| {
        let formula = active_formula(&paths.resolve(name, Access::Read).ok().filter(|path| path.is_file())?)?;
        Some(format!(
            "\n[{name} has a formula that acts when the file is opened: {}. Unless you meant that, write such cells as text \
             before you hand it on: in xlsx with cell.data_type = \"s\", in CSV with a ' in front]",
            one_line(&formula, 80)
        ))
    };
    spreadsheets.take(MAX_FILES).filter_map(note).collect()
}

fn active_formula(path: &Path) -> Option<String> {
    let find = |text: &mut dyn Read, pattern: &str| {
        let mut bytes = Vec::new();
        text.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
        let found = Regex::new(pattern).ok()?.find(&bytes)?;
        Some(
            String::from_utf8_lossy(bytes.get(found.range())?)
                .replace("<f>", "=")
                .trim_start_matches([',', ';', '\t', '"'])
                .to_owned(),
        )
    };
    let mut file = File::open(path).ok()?;
    if !path.extension()?.eq_ignore_ascii_case("xlsx") {
        return find(&mut file, &format!(r#"(?im-u)(?:^|[,;\t])"?[=+@-][ -~]{{0,40}}?(?:{ACTIVE})"#));
    }
    let mut archive = zip::ZipArchive::new(file).ok()?;
    (0..archive.len().min(200)).find_map(|index| {
        let mut part =
            archive.by_index(index).ok().filter(|part| part.name_raw().starts_with(b"xl/worksheets/"))?;
        find(&mut part, &format!("(?i-u)<f>[ -;=-~]{{0,80}}?(?:{ACTIVE})"))
    })
}
