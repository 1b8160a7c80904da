//! Setup's questions at the terminal. A wrong answer is explained and asked for again.

use std::io;

use super::{Objection, Place, check, listed, offers};
use crate::cli::{Context, Error, Result, login};
use crate::config::{Choice, ConfigEdit, KeySource, Provider};
use crate::providers::{ModelInfo, find_model};
use crate::ui::{self, Tone, keyboard};

/// A longer list is not printed.
const MAX_NUMBERED: usize = 30;

pub async fn hold(context: &Context) -> Result<Choice> {
    // A file that no answer can mend stops setup before it asks anything.
    ConfigEdit::new(
        &context.env,
        &context.home,
        &Choice {
            provider: Provider::Compatible,
            base_url: Some("http://localhost".to_owned()),
            model: None,
            key: KeySource::Usual,
        },
    )?;
    let place = ask_place(context)?;
    if place.provider == Provider::ChatGpt {
        login::unless_signed_in(context).await?;
    }
    let mut choice = Choice { provider: place.provider, base_url: None, model: None, key: KeySource::Usual };
    let mut open = Objection::Server(String::new());
    loop {
        open = match settle(context, place, &mut choice, &open).await {
            Ok(Ok(())) => return Ok(choice),
            // No answer to a question could mend a sign-in that is refused.
            Ok(Err(Objection::Key(why) | Objection::Server(why))) if place.provider == Provider::ChatGpt => {
                return Err(Error::Failed(why));
            }
            Ok(Err(objection)) => objection,
            Err(Error::Config(error)) => Objection::Server(error.to_string()),
            Err(error) => return Err(error),
        };
        let (Objection::Key(why) | Objection::Model(why) | Objection::Server(why)) = &open;
        ui::say(&context.env, Tone::Bad, "✗", why);
    }
}

/// Asks from the point that `open` calls in question, and tries the result.
async fn settle(
    context: &Context,
    place: Place,
    choice: &mut Choice,
    open: &Objection,
) -> Result<std::result::Result<(), Objection>> {
    if matches!(open, Objection::Server(_)) && place.provider == Provider::Compatible {
        let usual = choice.base_url.as_deref().or(place.base_url);
        choice.base_url = Some(place.complete(&ask("Address", usual)?));
    }
    let may_need_key =
        place.provider.takes_address() && (place.base_url.is_none() || matches!(open, Objection::Key(_)));
    if may_need_key && !matches!(open, Objection::Model(_)) {
        choice.key = ask_key(context, choice)?;
    }
    let offers = match offers(context, choice).await? {
        Ok(offers) => offers,
        Err(objection) => return Ok(Err(objection)),
    };
    if !matches!(open, Objection::Key(_)) || choice.model.is_none() {
        choice.model = Some(ask_model(context, place, &offers)?);
    }
    check(context, choice, &offers).await
}

fn ask_place(context: &Context) -> Result<Place> {
    let places = Place::all();
    let key_variable = |place: &Place| place.provider.vendor()?.key_variable_in(&context.env);
    eprintln!("Where does your model run?");
    for (place, number) in places.iter().zip(1..) {
        let note = key_variable(place).map(|name| format!(" ({name} is set)")).unwrap_or_default();
        eprintln!("  {number}. {}{note}", place.title);
    }
    let usual = places.iter().position(|place| key_variable(place).is_some()).map(|at| (at + 1).to_string());
    loop {
        let answer = ask("Number or name", usual.as_deref())?;
        match numbered(&places, &answer).copied().map_or_else(|| Place::named(&answer), Ok) {
            Ok(place) => return Ok(place),
            Err(problem) => ui::say(&context.env, Tone::Bad, "✗", &problem),
        }
    }
}

fn ask_key(context: &Context, choice: &Choice) -> Result<KeySource> {
    let usual =
        ConfigEdit::new(&context.env, &context.home, &Choice { key: KeySource::Usual, ..choice.clone() })
            .ok();
    let source = usual.as_ref().map(|draft| draft.connection.model.key_source());
    let question = match source {
        Some(Some(source)) => format!("Key (not shown; Enter uses the one in {source})"),
        Some(None) => "Key (not shown; Enter for none)".to_owned(),
        None => "Key (not shown)".to_owned(),
    };
    let key = ask_secret(&question)?;
    Ok(if key.is_empty() { KeySource::Usual } else { KeySource::Typed(key.into()) })
}

fn ask_model(context: &Context, place: Place, offers: &[ModelInfo]) -> Result<String> {
    let is_numbered = offers.len() <= MAX_NUMBERED && place.provider != Provider::Local;
    if is_numbered {
        offers
            .iter()
            .zip(1..)
            .for_each(|(offer, number)| eprintln!("  {number}. {}", ui::sanitize(&offer.id)));
    } else if place.provider != Provider::Local {
        context.note(&format!("the server offers many models{}", listed(offers)));
    }
    let default =
        place.provider.default_model().filter(|name| offers.is_empty() || find_model(offers, name).is_some());
    let flag = context.model_flag();
    let answer = ask("Model", flag.as_deref().or(default).or(offers.first().map(|offer| offer.id.as_str())))?;
    Ok(numbered(offers, &answer).filter(|_| is_numbered).map_or(answer.clone(), |offer| offer.id.clone()))
}

fn numbered<'a, T>(items: &'a [T], answer: &str) -> Option<&'a T> {
    items.get(answer.parse::<usize>().ok()?.checked_sub(1)?)
}

fn ask(question: &str, usual: Option<&str>) -> Result<String> {
    loop {
        eprint!(
            "{question}{}: ",
            usual.map(|usual| format!(" [{}]", ui::sanitize(usual))).unwrap_or_default()
        );
        let mut line = String::new();
        if io::stdin().read_line(&mut line)? == 0 {
            eprintln!();
            return Err(Error::Cancelled);
        }
        if let Some(answer) = Some(line.trim()).filter(|answer| !answer.is_empty()).or(usual) {
            return Ok(answer.to_owned());
        }
    }
}

pub fn ask_secret(question: &str) -> Result<String> {
    let secret = keyboard::read_secret(&format!("{question}: "))?;
    eprintln!();
    secret.ok_or(Error::Cancelled)
}
