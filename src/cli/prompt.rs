//! Reads the user's text, from an argument or from standard input.

use std::io::{self, IsTerminal, Read};

use super::{Error, Result};

const MAX_BYTES: usize = 4 << 20;

/// `-`, or nothing where input is piped, means standard input. Otherwise it is left unread.
pub fn read_any(argument: Option<String>) -> Result<String> {
    match argument {
        Some(text) if text != "-" => Ok(text),
        None if io::stdin().is_terminal() => Ok(String::new()),
        _ => standard_input(),
    }
}

/// Likewise, for a text that may not be empty.
pub fn read(argument: Option<String>, example: &str) -> Result<String> {
    let text = read_any(argument)?;
    if text.trim().is_empty() {
        return Err(Error::Usage(format!(
            "there is no text to send; give it as in `{example}`, or pipe it in"
        )));
    }
    Ok(text)
}

fn standard_input() -> Result<String> {
    let mut bytes = Vec::new();
    io::stdin().take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    let remedy = "put it in a file in the workspace, and name that file in the prompt";
    if bytes.len() > MAX_BYTES {
        return Err(Error::Usage(format!("a prompt holds at most {} MiB; {remedy}", MAX_BYTES >> 20)));
    }
    // UTF-8, or whatever a byte order mark says.
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.replace("\r\n", "\n")),
        _ => Err(Error::Usage(format!("standard input is not UTF-8 text; {remedy}"))),
    }
}
