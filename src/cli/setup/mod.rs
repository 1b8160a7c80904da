//! `hakase setup`: takes a provider, a key and a model, tries them, and only then saves them.

mod dialogue;
mod places;
mod save;

use std::io::{self, IsTerminal, Read};
use std::process::ExitCode;

pub use save::{write_private_file, write_settings};

use super::{Context, Error, Result, login};
use crate::config::{
    ConfigEdit, KeySource, LocalModel, ModelSource, Preferences, Provider, Server, SetupChoice,
};
use crate::documents;
use crate::providers::{Cause, Model, ModelInfo, find_model, suggest_similar_names};
use crate::ui;
use places::Preset;

/// The last line of a command after which hakase is ready for use.
pub const TRY_IT: &str = "Try it: hakase run \"what is in this folder?\", or just hakase";
pub const INSTALL_LLAMA_SERVER: &str =
    "Install llama.cpp (from conda-forge or Homebrew), or set \"local.server\" to the path of llama-server.";
const MAX_KEY_BYTES: u64 = 64 * 1024;

#[derive(clap::Args, Default)]
#[command(after_help = "With no --provider, setup asks. The model is given with --model.\n\nExamples:\n  \
                        hakase setup --provider anthropic --api-key - < key.txt\n  \
                        hakase setup --provider ollama --model qwen3.5")]
pub struct Setup {
    /// gemini, openai, chatgpt, anthropic, openrouter, ollama, llama.cpp, lm-studio, openai-compatible or local
    #[arg(long, value_name = "NAME", value_parser = Preset::named)]
    provider: Option<Preset>,
    /// The server's address, if it is not the provider's usual one
    #[arg(long, value_name = "URL", requires = "provider")]
    base_url: Option<String>,
    /// The key to store; `-` reads it from standard input, which keeps it out of the shell's history
    #[arg(long, value_name = "KEY", requires = "provider")]
    api_key: Option<String>,
    /// Store no key, and read it from this variable at each start
    #[arg(long, value_name = "VARIABLE", requires = "provider", conflicts_with = "api_key")]
    key_env: Option<String>,
    /// Save without trying the key and the model
    #[arg(long, requires = "provider")]
    no_check: bool,
}

/// The reason why a choice cannot be saved. The variant tells the dialogue which question to ask again.
enum Problem {
    Key(String),
    Model(String),
    Server(String),
}

impl Problem {
    fn message(&self) -> &str {
        let (Self::Key(message) | Self::Model(message) | Self::Server(message)) = self;
        message
    }
}

impl Setup {
    pub async fn execute(self, context: &Context) -> Result {
        if context.overrides().config.is_some() {
            return Err(Error::Usage(
                "setup writes the home config, not --config; HAKASE_HOME chooses another home".to_owned(),
            ));
        }
        let choice = match self.provider {
            Some(preset) => self.choice_from_flags(context, preset).await?,
            None if io::stdin().is_terminal() => dialogue::run(context).await?,
            None => {
                return Err(Error::Usage(
                    "there is no terminal to ask at; name the provider, as in `hakase setup --provider openai --api-key -`"
                        .to_owned(),
                ));
            }
        };
        let edit = ConfigEdit::new(&context.env, &context.home, &choice)?;
        save::save(context, &edit)?;
        ui::print(&ui::sanitize(&next_steps(context, &edit.connection.model.server)))?;
        Ok(ExitCode::SUCCESS)
    }

    /// Builds the choice from the flags, and tries it unless `--no-check` is given.
    async fn choice_from_flags(self, context: &Context, preset: Preset) -> Result<SetupChoice> {
        if preset.provider == Provider::ChatGpt {
            if self.base_url.is_some() || self.api_key.is_some() || self.key_env.is_some() {
                return Err(Error::Usage(
                    "provider chatgpt takes no address and no key; it signs you in".to_owned(),
                ));
            }
            login::sign_in_if_needed(context).await?;
        }
        let key = match (self.api_key.as_deref(), self.key_env) {
            (Some("-"), _) if io::stdin().is_terminal() => {
                KeySource::Typed(dialogue::ask_secret("Key")?.into())
            }
            (Some("-"), _) => {
                let mut bytes = Vec::new();
                io::stdin().take(MAX_KEY_BYTES).read_to_end(&mut bytes)?;
                let key = documents::decode(&bytes).map_err(|problem| {
                    Error::Usage(format!("the key on standard input {}", problem.cause()))
                })?;
                KeySource::Typed(key.into())
            }
            (Some(key), _) => KeySource::Typed(key.into()),
            (None, Some(variable)) => KeySource::Variable(variable),
            (None, None) => KeySource::Existing,
        };
        let base_url =
            self.base_url.or(preset.base_url.map(str::to_owned)).map(|url| preset.complete_address(&url));
        let mut choice =
            SetupChoice { provider: preset.provider, base_url, model: context.overrides().model, key };
        let not_saved =
            |problem: Problem| Error::Failed(format!("{}\nNothing was saved.", problem.message()));
        let server_models = if self.no_check {
            Vec::new()
        } else {
            list_models(context, &choice).await?.map_err(not_saved)?
        };
        if choice.model.is_none() && preset.provider.default_model().is_none() {
            let [only] = &server_models[..] else {
                return Err(Error::Usage(format!(
                    "name the model with --model{}",
                    name_some_models(&server_models)
                )));
            };
            choice.model = Some(only.id.clone());
        }
        if !self.no_check {
            check_choice(context, &choice, &server_models).await?.map_err(not_saved)?;
        }
        Ok(choice)
    }
}

/// Returns what the user should do once the settings are saved. A remote model has been tried by now, but a local
/// one has not, so this says what it still needs.
fn next_steps(context: &Context, server: &Server) -> String {
    let Server::Local(local) = server else { return TRY_IT.to_owned() };
    let mut lines = Vec::new();
    // A model file that does not exist is refused before anything is saved.
    if let ModelSource::HuggingFace(repository) = &local.source {
        lines.push(format!(
            "The first run downloads {repository} from Hugging Face, unless llama-server has it already."
        ));
    }
    lines.push(describe_missing_server(context, local).unwrap_or_else(|| TRY_IT.to_owned()));
    lines.join("\n")
}

/// Says how to get `llama-server`, if it is not installed.
fn describe_missing_server(context: &Context, local: &LocalModel) -> Option<String> {
    let program = local.server.to_string_lossy();
    // A path has been checked when the settings were loaded. Only a bare name is left to look up.
    if program.contains('/') || context.env.programs(&program).next().is_some() {
        return None;
    }
    Some(format!(
        "The model cannot run yet, since {program} is not on PATH.\n{INSTALL_LLAMA_SERVER} Then check it with `hakase doctor`."
    ))
}

/// Runs setup's dialogue before the first start of the TUI.
pub async fn first_time(context: &Context) -> Result<()> {
    context.note("no model is set up yet, so that comes first");
    let choice = dialogue::run(context).await?;
    save::save(context, &ConfigEdit::new(&context.env, &context.home, &choice)?)
}

/// Stores the theme in the settings, for later starts.
pub fn save_theme(context: &Context, theme: &str) -> Result<()> {
    write_settings(&context.home.config_file(), &Preferences::with_theme(&context.home, theme)?)
}

fn build_model(context: &Context, choice: &SetupChoice) -> Result<std::sync::Arc<Model>> {
    let edit = ConfigEdit::new(&context.env, &context.home, choice)?;
    Ok(Model::standalone(&edit.connection, &context.home))
}

/// Asks the server for its models. The list is empty if the server does not give one, which is not an error.
async fn list_models(
    context: &Context,
    choice: &SetupChoice,
) -> Result<std::result::Result<Vec<ModelInfo>, Problem>> {
    Ok(match build_model(context, choice)?.list_models().await {
        Ok(server_models) => Ok(server_models),
        Err(failure) if failure.cause == Cause::Unreachable => Err(Problem::Server(failure.message)),
        // A key may be allowed to call a model and not to list them, so the call decides.
        Err(_) => Ok(Vec::new()),
    })
}

/// Checks that the server has the chosen model, and sends that one small request. A local model is not tried.
async fn check_choice(
    context: &Context,
    choice: &SetupChoice,
    server_models: &[ModelInfo],
) -> Result<std::result::Result<(), Problem>> {
    if choice.provider == Provider::Local {
        return Ok(Ok(()));
    }
    let model = build_model(context, choice)?;
    let name = model.name();
    if !server_models.is_empty() && find_model(server_models, name).is_none() {
        let mut hint = suggest_similar_names(server_models, name);
        if hint.is_empty() {
            hint = name_some_models(server_models);
        }
        return Ok(Err(Problem::Model(format!("the server offers no model \"{name}\"{hint}"))));
    }
    context.note(&format!("trying {name} with one small request"));
    if let Err(failure) = model.check().await {
        return Ok(Err(match failure.cause {
            Cause::Key | Cause::Credit => Problem::Key(failure.message),
            // The server has listed no models, so the address may be wrong just as well as the name.
            _ if server_models.is_empty() => Problem::Server(failure.message),
            Cause::Unreachable | Cause::Redirect => Problem::Server(failure.message),
            _ => Problem::Model(failure.message),
        }));
    }
    Ok(Ok(()))
}

/// Returns the end of a message, such as `; it has a, b and 7 more`. It is empty if there are no models.
fn name_some_models(server_models: &[ModelInfo]) -> String {
    const SHOWN: usize = 12;
    let names: Vec<&str> = server_models.iter().take(SHOWN).map(|model| model.id.as_str()).collect();
    match server_models.len() {
        0 => String::new(),
        1..=SHOWN => format!("; it has {}", names.join(", ")),
        all => format!("; it has {} and {} more", names.join(", "), all - SHOWN),
    }
}
