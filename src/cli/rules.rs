//! `hakase rules`: lists and shows the rule files, and allows one that the injection scan has blocked.

use std::path::Path;
use std::process::ExitCode;

use serde_json::json;

use super::{Context, Error, Result};
use crate::messages::text::clip;
use crate::rules::{Rule, RuleError, RuleSet};
use crate::service::Library;
use crate::ui::{self, Palette, Tone};

pub const NO_RULE_FILES: &str =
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
    /// Let a file through that the injection scan has blocked, or that a project imports from outside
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
        let library = context.current_library()?;
        let rule_set = library.rules().await;
        let print = |text: String| ui::print(&ui::sanitize(&text));
        match self {
            Self::List { json: true } => {
                let to_json = |rule: &Rule| {
                    let chars = rule.text.chars().count();
                    let (_, status) = state(&rule_set, rule);
                    json!({"path": rule.source, "scope": rule.scope.name(), "chars": chars, "status": status, "reason": rule.warning()})
                };
                ui::print_json(&rule_set.current().iter().map(to_json).collect::<Vec<_>>())?;
            }
            Self::List { json: false } => match report(&rule_set, context.palette()) {
                Some(report) => ui::print(&report)?,
                None => context.note(NO_RULE_FILES),
            },
            Self::Show { file } => {
                let rule = find_rule(&library, &rule_set, &context.env.expand_tilde(file).to_string_lossy())?;
                if let Some(warning) = rule.warning() {
                    context.warn(&warning);
                }
                if let Some(text) = rule.render(rule_set.max_chars()) {
                    print(text)?;
                }
            }
            Self::Allow { file, revoke } => {
                context.require_user("rules allow")?;
                let rule = find_rule(&library, &rule_set, &context.env.expand_tilde(file).to_string_lossy())?;
                match &rule.error {
                    _ if revoke && rule_set.revoke(&rule) => {
                        print(format!("{} is no longer allowed.", rule.source))?
                    }
                    _ if revoke => print(format!("{} had not been allowed.", rule.source))?,
                    Some(RuleError::Blocked(findings)) => {
                        rule_set.allow(&rule, findings)?;
                        print(format!("{} is allowed, although", rule.source))?;
                        for finding in findings {
                            print(format!("  {finding}"))?;
                        }
                    }
                    Some(RuleError::OutsideProject) => {
                        rule_set.allow(&rule, &[])?;
                        print(format!("A project's rules may now import {}.", rule.source))?;
                    }
                    Some(RuleError::Unreadable(_) | RuleError::NotText(_)) => {
                        return Err(Error::Failed(rule.warning().unwrap_or_default()));
                    }
                    None => print(format!("{} is not blocked.", rule.source))?,
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Returns a table of the rule files with any warnings below it, or `None` if there are no files.
pub fn report(rule_set: &RuleSet, palette: Palette) -> Option<String> {
    let rules = rule_set.current();
    if rules.is_empty() {
        return None;
    }
    let row = |rule: &Rule| {
        let (tone, state) = state(rule_set, rule);
        let chars = rule.text.chars().count().to_string();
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

fn state(rule_set: &RuleSet, rule: &Rule) -> (Tone, &'static str) {
    match rule.error {
        Some(RuleError::Blocked(_) | RuleError::OutsideProject) => (Tone::Bad, "blocked"),
        Some(RuleError::Unreadable(_) | RuleError::NotText(_)) => (Tone::Warning, "skipped"),
        None if rule.text.trim().chars().count() > rule_set.max_chars() => (Tone::Warning, "truncated"),
        None if !rule.paths.is_empty() => (Tone::Good, "by path"),
        None => (Tone::Good, "loaded"),
    }
}

/// Finds a rule file by its path, or else takes the closest one with that file name. A path may also name a
/// file in a folder below the workspace.
fn find_rule(library: &Library, rule_set: &RuleSet, name: &str) -> Result<Rule> {
    let rules = rule_set.current();
    let real_path = Path::new(name).canonicalize().ok();
    let is_same_path = |rule: &&Rule| {
        rule.source == name
            || (real_path.is_some() && Path::new(&rule.source).canonicalize().ok() == real_path)
    };
    let has_file_name =
        |rule: &&Rule| rule.source.to_lowercase().ends_with(&format!("/{}", name.to_lowercase()));
    let nested = || {
        let folder = library.config.workspace().join(name).parent()?.canonicalize().ok()?;
        rule_set.nested(&folder).into_iter().find(|rule| is_same_path(&rule))
    };
    let found = rules
        .iter()
        .find(is_same_path)
        .cloned()
        .or_else(nested)
        .or_else(|| rules.iter().find(has_file_name).cloned());
    found.ok_or_else(|| {
        Error::Failed(format!("\"{}\" is no rule file here; `hakase rules list` shows them", clip(name, 100)))
    })
}
