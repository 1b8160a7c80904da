//! Asks setup's questions at the terminal. It explains a wrong answer, and asks again.

use std::io;

use super::{Preset, Problem, check_choice, list_models, name_some_models};
use crate::cli::{Context, Error, Result, login};
use crate::config::{ConfigEdit, KeySource, Provider, SetupChoice};
use crate::providers::{ModelInfo, find_model};
use crate::ui::{self, Tone, keyboard};

/// The most models that are printed as a numbered menu.
const MAX_NUMBERED: usize = 30;

/// Asks until the answers make a choice that works, and returns that choice.
pub async fn run(context: &Context) -> Result<SetupChoice> {
    // A broken config file stops setup before it asks anything, since no answer could fix it.
    ConfigEdit::new(
        &context.env,
        &context.home,
        &SetupChoice {
            provider: Provider::Compatible,
            base_url: Some("http://localhost".to_owned()),
            model: None,
            key: KeySource::Existing,
        },
    )?;
    let preset = ask_preset(context)?;
    if preset.provider == Provider::ChatGpt {
        login::sign_in_if_needed(context).await?;
    }
    let mut choice =
        SetupChoice { provider: preset.provider, base_url: None, model: None, key: KeySource::Existing };
    // Starting from a problem with the server makes the first round ask every question.
    let mut last_problem = Problem::Server(String::new());
    loop {
        last_problem = match ask_and_check(context, preset, &mut choice, &last_problem).await {
            Ok(Ok(())) => return Ok(choice),
            // No answer to a question could fix a sign-in that is refused.
            Ok(Err(Problem::Key(why) | Problem::Server(why))) if preset.provider == Provider::ChatGpt => {
                return Err(Error::Failed(why));
            }
            Ok(Err(problem)) => problem,
            Err(Error::Config(error)) => Problem::Server(error.to_string()),
            Err(error) => return Err(error),
        };
        ui::print_labelled(&context.env, Tone::Bad, "✗", last_problem.message());
    }
}

/// Asks the questions that could fix `last_problem`, and then tries the choice.
async fn ask_and_check(
    context: &Context,
    preset: Preset,
    choice: &mut SetupChoice,
    last_problem: &Problem,
) -> Result<std::result::Result<(), Problem>> {
    if matches!(last_problem, Problem::Server(_)) && preset.provider == Provider::Compatible {
        let default = choice.base_url.as_deref().or(preset.base_url);
        choice.base_url = Some(preset.complete_address(&ask("Address", default)?));
    }
    let may_need_key = preset.provider.takes_address()
        && (preset.base_url.is_none() || matches!(last_problem, Problem::Key(_)));
    if may_need_key && !matches!(last_problem, Problem::Model(_)) {
        choice.key = ask_key(context, choice)?;
    }
    let server_models = match list_models(context, choice).await? {
        Ok(server_models) => server_models,
        Err(problem) => return Ok(Err(problem)),
    };
    if !matches!(last_problem, Problem::Key(_)) || choice.model.is_none() {
        choice.model = Some(ask_model(context, preset, &server_models)?);
    }
    check_choice(context, choice, &server_models).await
}

fn ask_preset(context: &Context) -> Result<Preset> {
    let presets = Preset::all();
    let key_variable = |preset: &Preset| preset.provider.vendor()?.key_variable_in(&context.env);
    eprintln!("Where does your model run?");
    for (preset, number) in presets.iter().zip(1..) {
        let note = key_variable(preset).map(|name| format!(" ({name} is set)")).unwrap_or_default();
        eprintln!("  {number}. {}{note}", preset.title);
    }
    let default =
        presets.iter().position(|preset| key_variable(preset).is_some()).map(|at| (at + 1).to_string());
    loop {
        let answer = ask("Number or name", default.as_deref())?;
        match item_by_number(&presets, &answer).copied().map_or_else(|| Preset::named(&answer), Ok) {
            Ok(preset) => return Ok(preset),
            Err(problem) => ui::print_labelled(&context.env, Tone::Bad, "✗", &problem),
        }
    }
}

fn ask_key(context: &Context, choice: &SetupChoice) -> Result<KeySource> {
    let existing = ConfigEdit::new(
        &context.env,
        &context.home,
        &SetupChoice { key: KeySource::Existing, ..choice.clone() },
    )
    .ok();
    let source = existing.as_ref().map(|edit| edit.connection.model.key_source());
    let question = match source {
        Some(Some(source)) => format!("Key (not shown; Enter uses the one in {source})"),
        Some(None) => "Key (not shown; Enter for none)".to_owned(),
        None => "Key (not shown)".to_owned(),
    };
    let key = ask_secret(&question)?;
    Ok(if key.is_empty() { KeySource::Existing } else { KeySource::Typed(key.into()) })
}

fn ask_model(context: &Context, preset: Preset, server_models: &[ModelInfo]) -> Result<String> {
    let is_numbered = server_models.len() <= MAX_NUMBERED && preset.provider != Provider::Local;
    if is_numbered {
        for (model, number) in server_models.iter().zip(1..) {
            eprintln!("  {number}. {}", ui::sanitize(&model.id));
        }
    } else if preset.provider != Provider::Local {
        context.note(&format!("the server offers many models{}", name_some_models(server_models)));
    }
    let default = preset
        .provider
        .default_model()
        .filter(|name| server_models.is_empty() || find_model(server_models, name).is_some());
    let flag = context.overrides().model;
    let first_listed = server_models.first().map(|model| model.id.as_str());
    let answer = ask("Model", flag.as_deref().or(default).or(first_listed))?;
    Ok(item_by_number(server_models, &answer)
        .filter(|_| is_numbered)
        .map_or(answer.clone(), |model| model.id.clone()))
}

/// Returns the item that the answer names by its number, counted from 1.
fn item_by_number<'a, T>(items: &'a [T], answer: &str) -> Option<&'a T> {
    items.get(answer.parse::<usize>().ok()?.checked_sub(1)?)
}

/// Asks until there is an answer. An empty line means `default`, and the end of input cancels setup.
fn ask(question: &str, default: Option<&str>) -> Result<String> {
    loop {
        let hint = default.map(|default| format!(" [{}]", ui::sanitize(default))).unwrap_or_default();
        eprint!("{question}{hint}: ");
        let mut line = String::new();
        if io::stdin().read_line(&mut line)? == 0 {
            eprintln!();
            return Err(Error::Cancelled);
        }
        if let Some(answer) = Some(line.trim()).filter(|answer| !answer.is_empty()).or(default) {
            return Ok(answer.to_owned());
        }
    }
}

/// Asks a question without showing what is typed.
pub fn ask_secret(question: &str) -> Result<String> {
    let secret = keyboard::read_secret(&format!("{question}: "))?;
    eprintln!();
    secret.ok_or(Error::Cancelled)
}
