//! Reads the files that go with a message.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use super::{Error, Result, piped};
use crate::config::Secrets;
use crate::documents::{self, NotText};
use crate::images::{self, MAX_INPUT_BYTES};
use crate::journal::Prompt;
use crate::messages::Attachment;
use crate::messages::text::clip;

const MAX_FILES: usize = 100;
const MAX_IMAGES: usize = 20;
/// Of all the images together, once they are resized. With that, they fit in one request to any provider.
const MAX_IMAGE_BYTES: usize = 13 << 20;
const MAX_TEXT_BYTES: usize = 4 << 20;
/// How much of the prompt a vision model is given as its question.
const QUESTION_CHARS: usize = 4000;

pub fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-")
}

/// For `--attach`.
pub fn attach(text: &str, paths: &[PathBuf], secrets: &Secrets) -> Result<Prompt> {
    attach_with_input(text, paths, None, secrets)
}

/// Attaches the files, and what has been piped in as one more file.
pub fn attach_with_input(
    text: &str,
    paths: &[PathBuf],
    input: Option<Vec<u8>>,
    secrets: &Secrets,
) -> Result<Prompt> {
    let file = |at: usize| match paths.get(at) {
        Some(path) if is_standard_input(path) => (piped::NAME.to_owned(), read(path)),
        Some(path) => (path.to_string_lossy().into_owned(), read(path)),
        None => (piped::NAME.to_owned(), Ok(input.clone().unwrap_or_default())),
    };
    let files = (0..paths.len() + usize::from(input.is_some())).map(file);
    let flag = if paths.is_empty() { "" } else { "--attach: " };
    gather(text, files, secrets).map_err(|problem| Error::Usage(format!("{flag}{problem}")))
}

/// The message with its files, each given by its name and contents, and with the user's keys hidden.
pub fn gather(
    text: &str,
    files: impl ExactSizeIterator<Item = (String, io::Result<Vec<u8>>)>,
    secrets: &Secrets,
) -> std::result::Result<Prompt, String> {
    if files.len() > MAX_FILES {
        return Err(format!("a prompt takes at most {MAX_FILES} files"));
    }
    let mut prompt = Prompt {
        text: secrets.hide(text).into_owned(),
        attachments: Vec::new(),
        images: Vec::new(),
        notice: None,
    };
    let mut text_bytes = 0;
    for (name, bytes) in files {
        let name = secrets.hide(&name).into_owned();
        let bytes = bytes.map_err(|error| format!("{name} cannot be read: {error}"))?;
        if images::is_image(&bytes) {
            let image = images::prepare(bytes).map_err(|problem| format!("{name} {problem}"))?;
            prompt
                .attachments
                .push(Attachment::Image(image.describe(&name, &clip(&prompt.text, QUESTION_CHARS))));
            prompt.images.push(image.bytes);
            if prompt.images.len() > MAX_IMAGES
                || prompt.images.iter().map(Vec::len).sum::<usize>() > MAX_IMAGE_BYTES
            {
                let mebibytes = MAX_IMAGE_BYTES >> 20;
                return Err(format!(
                    "a prompt takes at most {MAX_IMAGES} images, of {mebibytes} MiB in all once resized; leave {name} and \
                     those after it for another turn"
                ));
            }
            continue;
        }
        let remedy =
            "put it in the workspace and name it in the prompt, so that the agent opens it with its tools";
        let not_attached = format!("{name} is neither text nor a PNG, JPEG, GIF, WebP, BMP or TIFF image");
        let text = match documents::decode(&bytes) {
            _ if bytes.starts_with(b"%PDF-") => return Err(format!("{not_attached}; {remedy}")),
            // The read stopped at its limit, which may lie inside a character.
            _ if bytes.len() > MAX_INPUT_BYTES => return Err(too_long(&name, remedy)),
            Ok(text) => text,
            Err(problem @ NotText::Nul { .. }) => {
                return Err(format!("{not_attached}: it {}; {remedy}", problem.cause()));
            }
            Err(problem) => return Err(format!("{name} cannot be attached: {problem}")),
        };
        text_bytes += text.len();
        if text_bytes > MAX_TEXT_BYTES {
            return Err(too_long(&name, remedy));
        }
        prompt.attachments.push(Attachment::Text { text: secrets.hide(&text).into_owned(), name });
    }
    Ok(prompt)
}

fn too_long(name: &str, remedy: &str) -> String {
    format!("{name} takes the attached text past {} MiB; {remedy}", MAX_TEXT_BYTES >> 20)
}

/// Reads one byte past the largest size that is of any use.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> = match is_standard_input(path) {
        true if io::stdin().is_terminal() => return Err(io::Error::other("nothing is piped in")),
        true => Box::new(io::stdin()),
        false => Box::new(File::open(path)?),
    };
    let mut bytes = Vec::new();
    source.take(MAX_INPUT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
