//! The settings of provider `local`.

use std::path::PathBuf;

use super::error::ConfigError;
use super::settings::Settings;
use super::vendors::DEFAULT_LOCAL_MODEL;

const DEFAULT_WINDOW: u64 = 8192;

/// The settings with which `llama-server` is started.
#[derive(Clone, Debug, PartialEq)]
pub struct LocalModel {
    pub server: PathBuf,
    pub source: ModelSource,
    pub chat_template: Option<PathBuf>,
    pub context_tokens: u64,
    pub extra_args: Vec<String>,
}

/// Where `llama-server` gets the model from.
#[derive(Clone, Debug, PartialEq)]
pub enum ModelSource {
    File(PathBuf),
    /// `owner/repository`, with an optional `:quantisation`.
    HuggingFace(String),
}

/// Resolves the local model called `name`. `key` is the setting that gave the name, which errors point to.
pub(super) fn model(
    settings: &Settings,
    key: &str,
    name: &str,
    window: Option<u64>,
) -> Result<LocalModel, ConfigError> {
    let existing_file = |key: &str| match settings.path(key) {
        Some(path) if !path.is_file() => {
            Err(settings.error(key, &format!("names {}, which is not a file", path.display())))
        }
        path => Ok(path),
    };
    let is_repository = name.split('/').count() == 2
        && name.starts_with(char::is_alphanumeric)
        && !name.to_lowercase().ends_with(".gguf");
    let folder = settings.get(key).map(|setting| setting.folder.clone()).unwrap_or_default();
    let source = match settings.resolve(&folder, name) {
        path if path.is_file() => ModelSource::File(path),
        _ if is_repository => ModelSource::HuggingFace(name.to_owned()),
        _ => {
            return Err(settings.error(
                key,
                &format!(
                    "is \"{name}\", which is neither a GGUF file that exists nor a Hugging Face repository \
                     such as \"{DEFAULT_LOCAL_MODEL}\""
                ),
            ));
        }
    };
    let server = match settings.text("local.server") {
        Some(path) if path.contains('/') => existing_file("local.server")?.unwrap_or_default(),
        name => name.unwrap_or("llama-server").into(),
    };
    let args = settings.list("local.args").unwrap_or_default();
    Ok(LocalModel {
        server,
        source,
        chat_template: existing_file("local.chat_template")?,
        context_tokens: window.unwrap_or(DEFAULT_WINDOW),
        extra_args: args.iter().map(|arg| settings.env.expand_tilde_in_argument(arg)).collect(),
    })
}
