//! Reads the text of small files: config files, keys and certificates. None may be larger than 1 MiB.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use jsonc_parser::ParseOptions;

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
