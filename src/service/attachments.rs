//! Reads the files that go with a message.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Error, Result, Service};
use crate::config::Secrets;
use crate::documents::{self, NotText};
use crate::extraction::{Extractor, has_document_signature, is_document};
use crate::images::{self, MAX_INPUT_BYTES};
use crate::journal::{Prompt, RequestKey};
use crate::messages::text::clip;
use crate::messages::{Attachment, Roots};
use crate::sandbox::{Access, PathDenied, PathPolicy};
use crate::workspace::walk_of_sources;

const MAX_FILES: usize = 100;
const MAX_IMAGES: usize = 20;
/// The size of all the images together, once they are resized. This much fits in one request to any provider.
const MAX_IMAGE_BYTES: usize = 13 << 20;
const MAX_TEXT_BYTES: usize = 4 << 20;
/// How much of the prompt a vision model is given as its question.
const QUESTION_CHARS: usize = 4000;

/// A file beyond this many can still be attached by its whole path.
const MAX_LISTED: usize = 500_000;

/// What the user sends to an agent.
#[derive(Clone, Debug, Default)]
pub struct UserInput {
    pub text: String,
    pub files: Vec<AttachedFile>,
    /// The skills to load first, each with its arguments.
    pub skills: Vec<(String, String)>,
    /// With a key, the input is stored at most once, however often it is sent.
    pub request_key: Option<RequestKey>,
}

#[derive(Clone, Debug)]
pub struct AttachedFile {
    /// What the model and the errors call it.
    pub name: String,
    pub source: FileSource,
}

#[derive(Clone, Debug)]
pub enum FileSource {
    /// Any file that the user can read.
    Path(PathBuf),
    /// A file that the agent could read too, named from the workspace.
    InWorkspace(String),
    Bytes(Arc<[u8]>),
}

impl UserInput {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Returns a prompt that each of these skills gets as its arguments.
    pub fn with_skills(text: &str, skills: &[String]) -> Self {
        let skills = skills.iter().map(|name| (name.clone(), text.to_owned())).collect();
        Self { skills, ..Self::text(text) }
    }
}

impl FileSource {
    /// Reads a stream up to one byte past the largest size that is of any use.
    pub fn read_from(stream: impl Read) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        stream.take(MAX_INPUT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

impl Service {
    /// Returns the workspace's files that git would not ignore, from which the user can pick one to attach.
    pub fn attachable_files(&self, workspace: &Path) -> Vec<String> {
        let mut walk = walk_of_sources(workspace, self.path_policy(workspace).closed_in(workspace));
        walk.require_git(false);
        let files =
            walk.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()));
        let paths =
            files.filter_map(|entry| Some(entry.path().strip_prefix(workspace).ok()?.to_str()?.to_owned()));
        paths.take(MAX_LISTED).collect()
    }

    /// Says why a file cannot be attached, if it cannot, before the user has written the message.
    pub fn check_attachment(&self, workspace: &Path, file: AttachedFile) -> Result<()> {
        let input = UserInput { files: vec![file], ..UserInput::default() };
        self.read_input(workspace, &input, &self.secrets(workspace)).map(drop)
    }

    /// Returns an image in the workspace as a PNG file with its size, for a front end to show.
    pub fn picture(&self, workspace: &Path, path: &str) -> Option<(Vec<u8>, (u32, u32))> {
        let file = File::open(resolve(&self.path_policy(workspace), path).ok()?).ok()?;
        images::prepare(FileSource::read_from(file).ok()?).ok()?.into_png()
    }

    /// Returns the message with its files read, and with the user's keys hidden. Its skills are left to the caller.
    pub(super) fn read_input(
        &self,
        workspace: &Path,
        input: &UserInput,
        secrets: &Secrets,
    ) -> Result<Prompt> {
        let policy = std::cell::LazyCell::new(|| self.path_policy(workspace));
        let read = |source: &FileSource| match source {
            FileSource::Path(path) => FileSource::read_from(File::open(path)?),
            FileSource::InWorkspace(path) => FileSource::read_from(File::open(resolve(&policy, path)?)?),
            FileSource::Bytes(bytes) => Ok(bytes.to_vec()),
        };
        let files = input.files.iter().map(|file| (file.name.clone(), read(&file.source)));
        let prompt = gather(&input.text, files, secrets, &Extractor::new(&self.home, secrets));
        Ok(Prompt { request_key: input.request_key.clone(), ..prompt.map_err(Error::Attachment)? })
    }

    /// Returns what the agent's file tools could read. If the settings cannot be used, that is the workspace.
    pub fn path_policy(&self, workspace: &Path) -> PathPolicy {
        let roots = match self.config_quietly(workspace, &mut Default::default()) {
            Ok(config) => Roots {
                deny: [config.turn_config.roots.deny, config.key_files].concat(),
                ..config.turn_config.roots
            },
            Err(_) => Roots { write: vec![workspace.to_owned()], ..Roots::default() },
        };
        PathPolicy::of_workspace(workspace, &roots, &self.home, &self.env)
    }
}

fn resolve(paths: &PathPolicy, path: &str) -> io::Result<PathBuf> {
    let real = paths.resolve(path, Access::Read).map_err(|refusal| match refusal {
        PathDenied::Outside(_, access) | PathDenied::Tmp(_, access) => io::Error::other(format!(
            "it is outside the workspace; copy it in, or add its folder to {}",
            access.setting()
        )),
        PathDenied::Secret(_, access) => {
            io::Error::other(format!("it holds secrets; naming it in {} opens it", access.setting()))
        }
        other => io::Error::other(other),
    })?;
    if fs::metadata(&real)?.is_file() { Ok(real) } else { Err(io::Error::other("it is not a file")) }
}

/// Builds a prompt from a text and from files, each given by its name and contents.
fn gather(
    text: &str,
    files: impl ExactSizeIterator<Item = (String, io::Result<Vec<u8>>)>,
    secrets: &Secrets,
    extractor: &Extractor,
) -> std::result::Result<Prompt, String> {
    if files.len() > MAX_FILES {
        return Err(format!("a prompt takes at most {MAX_FILES} files"));
    }
    let mut prompt = Prompt {
        tasks: Vec::new(),
        text: secrets.hide(text).into_owned(),
        attachments: Vec::new(),
        images: Vec::new(),
        notice: None,
        request_key: None,
    };
    let mut text_bytes = 0;
    for (name, bytes) in files {
        let name = secrets.hide(&name).into_owned();
        let bytes = bytes.map_err(|error| format!("{name} cannot be read: {error}"))?;
        if images::is_image(&bytes) {
            let image = images::prepare(bytes).map_err(|problem| format!("{name} {problem}"))?;
            prompt
                .attachments
                .push(Attachment::Image(image.to_reference(&name, &clip(&prompt.text, QUESTION_CHARS))));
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
        let not_attached =
            format!("{name} is neither text, a document nor a PNG, JPEG, GIF, WebP, BMP or TIFF image");
        let text = match documents::decode(&bytes) {
            // The read stopped at its limit, which may lie inside a character.
            _ if bytes.len() > MAX_INPUT_BYTES => {
                return Err(format!("{name} is larger than {} MiB; {remedy}", MAX_INPUT_BYTES >> 20));
            }
            _ if is_document(&name, &bytes) || has_document_signature(&bytes) => {
                let document = extractor.read_bytes(&bytes).map_err(|problem| format!("{name} {problem}"))?;
                document.beginning(MAX_TEXT_BYTES + 1)
            }
            Ok(text) => text,
            Err(problem @ NotText::Nul { .. }) => {
                return Err(format!("{not_attached}: it {}; {remedy}", problem.cause()));
            }
            Err(problem) => return Err(format!("{name} cannot be attached: {problem}")),
        };
        text_bytes += text.len();
        if text_bytes > MAX_TEXT_BYTES {
            return Err(format!(
                "{name} takes the attached text past {} MiB; {remedy}",
                MAX_TEXT_BYTES >> 20
            ));
        }
        prompt.attachments.push(Attachment::Text { text: secrets.hide(&text).into_owned(), name });
    }
    Ok(prompt)
}
