//! Reads the text of small files: config files, keys and certificates. None may be larger than 1 MiB.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use jsonc_parser::ParseOptions;
use serde_json::Value;

use super::error::ConfigError;
use crate::documents;

const MAX_BYTES: u64 = 1 << 20;

/// The JSON dialect of config files, which adds only comments and trailing commas to the standard.
pub const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// Reads a file that is UTF-8, or UTF-16 with a byte order mark, and turns every line end into `\n`. Any other
/// encoding is an error that names the first bad byte and its line.
pub fn read_text(path: &Path) -> io::Result<String> {
    Ok(documents::decode(&read_bytes(path)?)?.replace('\r', "\n"))
}

/// Reads a file like [`read_text`], but treats a missing file as an empty one.
pub fn text_or_nothing(path: &Path) -> Result<String, ConfigError> {
    match read_text(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        text => text.map_err(|error| ConfigError(format!("{}: cannot be read: {error}", path.display()))),
    }
}

/// Reads a file of JSON. The error names the file, the line and the cause.
pub fn read_json(path: &Path) -> Result<Value, String> {
    parse_json(
        path,
        &read_text(path).map_err(|error| format!("{}: cannot be read: {error}", path.display()))?,
    )
}

/// Parses the text of the file at `path`. An empty text gives null.
pub fn parse_json(path: &Path, text: &str) -> Result<Value, String> {
    let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &SYNTAX).map_err(|error| {
        format!("{}:{}: invalid JSON: {}", path.display(), error.line_display(), error.kind())
    })?;
    Ok(parsed.value.map(Value::from).unwrap_or_default())
}

/// Parses the text of a TOML file into the same form as [`parse_json`].
pub fn parse_toml(path: &Path, text: &str) -> Result<Value, String> {
    toml::from_str(text).map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let line = before.filter(|byte| *byte == b'\n').count() + 1;
        format!("{}:{line}: invalid TOML: {}", path.display(), error.message().trim())
    })
}

/// Reads a file in which only the ASCII matters, such as certificates with comments between them. Malformed bytes
/// are replaced instead of refused.
pub fn read_ascii(path: &Path) -> io::Result<String> {
    Ok(encoding_rs::UTF_8.decode(&read_bytes(path)?).0.replace("\r\n", "\n").replace('\r', "\n"))
}

fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than 1 MiB"));
    }
    Ok(bytes)
}
