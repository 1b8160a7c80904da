//! `hakase rules`.

use std::path::Path;
use std::process::ExitCode;

use serde_json::json;

use super::library::Library;
use super::{Context, Error, Result};
use crate::messages::text::clip;
use crate::rules::{Rule, RuleError, RuleSet};
use crate::ui::{self, Palette, Tone};

pub const NONE: &str =
    "there are no rule files, or only empty ones; write your rules in an AGENTS.md in this folder";

#[derive(clap::Subcommand)]
pub enum Rules {
    /// List the files in the order in which agents read them
    List {
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print one file as agents read it
    Show {
        /// Its path or its name
        file: String,
    },
    /// Let a file through that the injection scan has blocked, until one of those lines changes
    Allow {
        /// Its path or its name
        file: String,
        /// Take that back
        #[arg(long)]
        revoke: bool,
    },
}

impl Rules {
    pub async fn execute(self, context: &Context) -> Result {
        let library = Library::here(context)?;
        let book = library.rulebook().await;
        let say = |text: String| ui::print(&ui::sanitize(&text));
        match self {
            Self::List { json: true } => {
                let described = |rule: &Rule| {
                    let (chars, status) = (rule.text.chars().count(), state(&book, rule).1);
                    json!({"path": rule.source, "scope": rule.scope.name(), "chars": chars, "status": status, "reason": rule.warning()})
                };
                ui::print_json(&book.current().iter().map(described).collect::<Vec<_>>())?;
            }
            Self::List { json: false } => match report(&book, context.palette()) {
                Some(report) => ui::print(&report)?,
                None => context.note(NONE),
            },
            Self::Show { file } => {
                let rule = named(&library, &book, &context.env.expand_tilde(file).to_string_lossy())?;
                rule.warning().iter().for_each(|warning| context.warn(warning));
                rule.render(book.max_chars()).map(say).transpose()?;
            }
            Self::Allow { file, revoke } => {
                context.refuse_agents("rules allow")?;
                let rule = named(&library, &book, &context.env.expand_tilde(file).to_string_lossy())?;
                match &rule.flaw {
                    _ if revoke && book.revoke(&rule) => {
                        say(format!("{} is no longer allowed.", rule.source))?
                    }
                    _ if revoke => say(format!("{} had not been allowed.", rule.source))?,
                    Some(RuleError::Blocked(objections)) => {
                        book.allow(&rule, objections)?;
                        say(format!("{} is allowed, although", rule.source))?;
                        objections.iter().try_for_each(|objection| say(format!("  {objection}")))?;
                    }
                    Some(RuleError::Unreadable(_) | RuleError::NotText(_)) => {
                        return Err(Error::Failed(rule.warning().unwrap_or_default()));
                    }
                    None => say(format!("{} is not blocked.", rule.source))?,
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// `None` if there are no files.
pub fn report(book: &RuleSet, palette: Palette) -> Option<String> {
    let rules = Some(book.current()).filter(|rules| !rules.is_empty())?;
    let row = |rule: &Rule| {
        let ((tone, state), chars) = (state(book, rule), rule.text.chars().count().to_string());
        [
            (Tone::Quiet, rule.scope.name().to_owned()),
            (tone, state.to_owned()),
            (Tone::Quiet, chars),
            (Tone::Name, rule.source.clone()),
        ]
    };
    let table = ui::table(palette, ["SCOPE", "STATE", "CHARS", "FILE"], rules.iter().map(row).collect());
    let warnings = rules
        .iter()
        .filter_map(Rule::warning)
        .map(|line| format!("\n{}", palette.paint(Tone::Warning, &line)));
    Some(table + &warnings.collect::<String>())
}

fn state(book: &RuleSet, rule: &Rule) -> (Tone, &'static str) {
    match rule.flaw {
        Some(RuleError::Blocked(_)) => (Tone::Bad, "blocked"),
        Some(RuleError::Unreadable(_) | RuleError::NotText(_)) => (Tone::Warning, "skipped"),
        None if rule.text.trim().chars().count() > book.max_chars() => (Tone::Warning, "truncated"),
        None => (Tone::Good, "loaded"),
    }
}

/// By its path, or else the closest of that name. A file below the workspace counts too.
fn named(library: &Library, book: &RuleSet, name: &str) -> Result<Rule> {
    let (rules, real) = (book.current(), Path::new(name).canonicalize().ok());
    let is_there = |rule: &&Rule| {
        rule.source == name || (real.is_some() && Path::new(&rule.source).canonicalize().ok() == real)
    };
    let is_named = |rule: &&Rule| rule.source.to_lowercase().ends_with(&format!("/{}", name.to_lowercase()));
    let nested =
        || book.nested(library.config.workspace().join(name).parent()?.canonicalize().ok()?.as_path()).pop();
    let nested = || nested().filter(|rule| is_there(&rule));
    let found =
        rules.iter().find(is_there).cloned().or_else(nested).or_else(|| rules.iter().find(is_named).cloned());
    found.ok_or_else(|| {
        Error::Failed(format!("\"{}\" is no rule file here; `hakase rules list` shows them", clip(name, 100)))
    })
}
