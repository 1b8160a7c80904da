//! Reads the user's text, from an argument or from standard input.

use std::io::{self, IsTerminal, Read};

use super::{Error, Result};

const MAX_BYTES: usize = 4 << 20;

/// Returns the argument, or reads standard input if the argument is `-`. With no argument it reads standard
/// input too, unless that is a terminal.
pub fn read_allowing_empty(argument: Option<String>) -> Result<String> {
    match argument {
        Some(text) if text != "-" => Ok(text),
        None if io::stdin().is_terminal() => Ok(String::new()),
        _ => read_standard_input(),
    }
}

/// Works like [`read_allowing_empty`], but refuses an empty text. The error shows `example` as the right
/// usage.
pub fn read(argument: Option<String>, example: &str) -> Result<String> {
    let text = read_allowing_empty(argument)?;
    if text.trim().is_empty() {
        return Err(Error::Usage(format!(
            "there is no text to send; give it as in `{example}`, or pipe it in"
        )));
    }
    Ok(text)
}

fn read_standard_input() -> Result<String> {
    let mut bytes = Vec::new();
    io::stdin().take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    let remedy = "put it in a file in the workspace, and name that file in the prompt";
    if bytes.len() > MAX_BYTES {
        return Err(Error::Usage(format!("a prompt holds at most {} MiB; {remedy}", MAX_BYTES >> 20)));
    }
    // This decodes UTF-8, or the encoding that a byte order mark names.
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.replace("\r\n", "\n")),
        _ => Err(Error::Usage(format!("standard input is not UTF-8 text; {remedy}"))),
    }
}
