//! `hakase setup`: takes a provider, a key and a model, tries them, and only then saves them.

mod dialogue;
mod places;
mod save;

use std::io::{self, IsTerminal, Read};
use std::process::ExitCode;

pub use save::write_settings;

use super::{Context, Error, Result, login};
use crate::config::{Choice, ConfigEdit, KeySource, Preferences, Provider};
use crate::documents;
use crate::providers::{Cause, Model, ModelInfo, close_names, find_model};
use crate::ui;
use places::Place;

const MAX_KEY_BYTES: u64 = 64 * 1024;

#[derive(clap::Args)]
#[command(after_help = "With no --provider, setup asks. The model is given with --model.\n\nExamples:\n  \
                        hakase setup --provider anthropic --api-key - < key.txt\n  \
                        hakase setup --provider ollama --model qwen3.5")]
pub struct Setup {
    /// gemini, openai, chatgpt, anthropic, openrouter, ollama, llama.cpp, lm-studio, openai-compatible or local
    #[arg(long, value_name = "NAME", value_parser = Place::named)]
    provider: Option<Place>,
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

/// Why a choice cannot be saved, and so what to ask for again.
enum Objection {
    Key(String),
    Model(String),
    Server(String),
}

impl Setup {
    pub async fn execute(self, context: &Context) -> Result {
        if context.names_a_config() {
            return Err(Error::Usage(
                "setup writes the home config, not --config; HAKASE_HOME chooses another home".to_owned(),
            ));
        }
        let choice = match self.provider {
            Some(place) => self.by_flags(context, place).await?,
            None if io::stdin().is_terminal() => dialogue::hold(context).await?,
            None => {
                return Err(Error::Usage(
                    "there is no terminal to ask at; name the provider, as in `hakase setup --provider openai --api-key -`"
                        .to_owned(),
                ));
            }
        };
        save::save(context, &ConfigEdit::new(&context.env, &context.home, &choice)?)?;
        ui::print("Try it: hakase run \"what is in this folder?\", or just hakase")?;
        Ok(ExitCode::SUCCESS)
    }

    async fn by_flags(self, context: &Context, place: Place) -> Result<Choice> {
        if place.provider == Provider::ChatGpt {
            if self.base_url.is_some() || self.api_key.is_some() || self.key_env.is_some() {
                return Err(Error::Usage(
                    "provider chatgpt takes no address and no key; it signs you in".to_owned(),
                ));
            }
            login::unless_signed_in(context).await?;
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
            (None, None) => KeySource::Usual,
        };
        let base_url = self.base_url.or(place.base_url.map(str::to_owned)).map(|url| place.complete(&url));
        let mut choice = Choice { provider: place.provider, base_url, model: context.model_flag(), key };
        let refuse = |(Objection::Key(why) | Objection::Model(why) | Objection::Server(why))| {
            Error::Failed(format!("{why}\nNothing was saved."))
        };
        let offers =
            if self.no_check { Vec::new() } else { offers(context, &choice).await?.map_err(refuse)? };
        if choice.model.is_none() && place.provider.default_model().is_none() {
            let [only] = &offers[..] else {
                return Err(Error::Usage(format!("name the model with --model{}", listed(&offers))));
            };
            choice.model = Some(only.id.clone());
        }
        if !self.no_check {
            check(context, &choice, &offers).await?.map_err(refuse)?;
        }
        Ok(choice)
    }
}

/// For a first start of the TUI.
pub async fn first_time(context: &Context) -> Result<()> {
    context.note("no model is set up yet, so that comes first");
    save::save(context, &ConfigEdit::new(&context.env, &context.home, &dialogue::hold(context).await?)?)
}

/// Keeps a theme for later starts.
pub fn save_theme(context: &Context, theme: &str) -> Result<()> {
    write_settings(&context.home.config_file(), &Preferences::with_theme(&context.home, theme)?)
}

fn model(context: &Context, choice: &Choice) -> Result<std::sync::Arc<Model>> {
    Ok(Model::alone(&ConfigEdit::new(&context.env, &context.home, choice)?.connection, &context.home))
}

/// None if the server does not list its models, which is no fault.
async fn offers(
    context: &Context,
    choice: &Choice,
) -> Result<std::result::Result<Vec<ModelInfo>, Objection>> {
    Ok(match model(context, choice)?.list_models().await {
        Ok(offers) => Ok(offers),
        Err(failure) if failure.cause == Cause::Unreachable => Err(Objection::Server(failure.message)),
        // A key may be allowed to call a model and not to list them, so the call decides.
        Err(_) => Ok(Vec::new()),
    })
}

async fn check(
    context: &Context,
    choice: &Choice,
    offers: &[ModelInfo],
) -> Result<std::result::Result<(), Objection>> {
    if choice.provider == Provider::Local {
        return Ok(Ok(()));
    }
    let model = model(context, choice)?;
    let name = model.name();
    if !offers.is_empty() && find_model(offers, name).is_none() {
        let hint =
            Some(close_names(offers, name)).filter(|hint| !hint.is_empty()).unwrap_or_else(|| listed(offers));
        return Ok(Err(Objection::Model(format!("the server offers no model \"{name}\"{hint}"))));
    }
    context.note(&format!("trying {name} with one small request"));
    if let Err(failure) = model.check().await {
        return Ok(Err(match failure.cause {
            Cause::Key | Cause::Credit => Objection::Key(failure.message),
            // With no list to go by, the address is as much in doubt as the name.
            _ if offers.is_empty() => Objection::Server(failure.message),
            Cause::Unreachable | Cause::Redirect => Objection::Server(failure.message),
            _ => Objection::Model(failure.message),
        }));
    }
    Ok(Ok(()))
}

/// `; it has a, b and 7 more`, or nothing.
fn listed(offers: &[ModelInfo]) -> String {
    const SHOWN: usize = 12;
    let names: Vec<&str> = offers.iter().take(SHOWN).map(|offer| offer.id.as_str()).collect();
    match offers.len() {
        0 => String::new(),
        1..=SHOWN => format!("; it has {}", names.join(", ")),
        all => format!("; it has {} and {} more", names.join(", "), all - SHOWN),
    }
}
