//! `hakase doctor`: checks each thing that a run depends on, and says how to fix what is wrong.
//!
//! Each check returns findings. A finding is one line of the report, with an optional remedy below it. This
//! file prints the report, and checks the settings, the models, the budget, approvals and the database.

pub mod fleet;
mod library;
mod live;
mod machine;
mod other_agents;
mod outside;
mod protection;
mod schedule;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;

use self::machine::{output_of, python, terminal};
use self::outside::{editors, mcp, traces, web};
use self::protection::{grants, sandbox, undo};
use super::setup::INSTALL_LLAMA_SERVER;
use super::{Context, Result};
use crate::agent::over_budget;
use crate::config::{
    Catalogue, Config, Connection, LocalModel, ModelConfig, OtherAgent, Price, Server, Warnings,
};
use crate::messages::text::{count, dollars, one_line};
use crate::messages::{Limits, Permission, Rules, Spent, Timestamp};
use crate::providers::{Cause, Model, Retryability, find_model, suggest_similar_names};
use crate::sandbox::KeeperPool;
use crate::ui::{self, Palette, Tone};

/// Explains the words "unknown window" in a model's finding.
const UNKNOWN_WINDOW: &str = "hakase does not know how many tokens this model can take, so it shortens a long \
    conversation only after the server refuses it; set \"context_tokens\" in config.json to the model's context length.";
/// A catalogue that is older than this gets a hint to refresh it.
const MAX_CATALOGUE_AGE: Duration = Duration::from_secs(60 * 86_400);

#[derive(clap::Args)]
pub struct Doctor {
    /// Try the main model for real, with a few hundred tokens, and print a table for a bug report
    #[arg(long)]
    live: bool,
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

/// The result of one check.
#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: Verdict,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Ok,
    Warning,
    Failed,
    Skipped,
}

impl Verdict {
    /// Returns a finding of the named check, with this verdict.
    fn finding(self, check: &'static str, detail: impl Into<String>) -> Finding {
        Finding { check, status: self, detail: detail.into(), remedy: None }
    }
}

impl Finding {
    fn with_remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    /// Formats the finding for a terminal, with its remedy indented below it.
    fn render(&self, palette: Palette) -> String {
        let (tone, mark) = match self.status {
            Verdict::Ok => (Tone::Good, "✓"),
            Verdict::Warning => (Tone::Warning, "!"),
            Verdict::Failed => (Tone::Bad, "✗"),
            Verdict::Skipped => (Tone::Quiet, "-"),
        };
        let mark = palette.paint(tone, mark);
        let check = palette.paint(Tone::Strong, &format!("{:9}", self.check));
        let mut text = format!("{mark} {check} {}", palette.paint(Tone::Plain, &self.detail));
        for line in self.remedy.iter().flat_map(|remedy| remedy.lines()) {
            text += &palette.paint(Tone::Quiet, &format!("\n{:12}{line}", ""));
        }
        text
    }
}

impl Doctor {
    pub async fn execute(self, context: &Context) -> Result {
        if self.live {
            return live::execute(context, self.json).await;
        }
        let workspace = context.current_folder()?;
        let mut warnings = Warnings::default();
        let config = context.config_quietly(&workspace, &mut warnings);
        let secrets = context.secrets(&workspace);
        let keeper_pool = KeeperPool::new(&context.env, &secrets);

        let mut findings = vec![match &config {
            Ok(config) if config.files.is_empty() => {
                Verdict::Ok.finding("config", "no file; the environment gives the settings")
            }
            Ok(config) => Verdict::Ok.finding("config", join_paths(&config.files)),
            Err(error) => Verdict::Failed.finding("config", error.to_string()).with_remedy(
                "`hakase setup` writes settings that work; `hakase doctor` then checks the rest.",
            ),
        }];
        // The check of the other agents' setup says what is wrong with their files.
        let is_reported_below = |warning: &String| {
            let file = Path::new(warning.split(':').next().unwrap_or_default());
            config.is_ok() && OtherAgent::ALL.iter().any(|agent| agent.owns(file, &context.env))
        };
        for warning in warnings.0.into_iter().filter(|warning| !is_reported_below(warning)) {
            findings.push(
                Verdict::Warning.finding("config", warning).with_remedy("Mend or remove that setting."),
            );
        }
        match &config {
            Ok(config) => {
                findings.extend(models(context, config, &keeper_pool).await);
                findings.extend(catalogue(context));
                findings.extend(budget(context, config));
            }
            Err(_) => findings
                .push(Verdict::Skipped.finding("model", "not checked, since the settings cannot be used")),
        }
        findings.extend([
            sandbox(context, config.as_ref().ok(), &workspace, &keeper_pool).await,
            python(context, &keeper_pool).await,
        ]);
        if let Ok(config) = &config {
            findings.push(web(config));
            findings.extend(mcp(context, config).await);
            findings.push(editors(context, config));
            let library = context.library_with(config.library.clone());
            findings.extend(library::library(&library, &context.env).await);
            findings.extend(other_agents::other_agents(context, &library).await);
            findings.extend(schedule::background_jobs(context).await);
            findings.extend(schedule::worktrees(context));
            findings.extend(schedule::inbox(context).await);
            findings.extend(schedule::server(context));
            findings.extend(schedule::channels(context));
        }
        findings.extend(schedule::schedule(context, &workspace));
        findings.extend(context.import_hint(&workspace).map(|text| {
            Verdict::Warning
                .finding("import", text)
                .with_remedy("`hakase import --dry-run` shows what it would do.")
        }));
        // A file that cannot be read is an error of both kinds of settings, and is reported once.
        let config_error = config.as_ref().err().map(ToString::to_string);
        findings.extend(
            fleet::overview(context, &workspace).filter(|fleet| Some(&fleet.detail) != config_error.as_ref()),
        );
        findings.extend([database(context).await, terminal(context)]);
        if let Ok(config) = &config {
            findings.extend([approvals(&config.turn_config.rules), undo(context, config, &workspace)]);
            findings.extend(grants(context, &workspace));
            findings.extend(traces(config));
        }
        for finding in &mut findings {
            secrets.hide_in(&mut finding.detail);
        }

        if self.json {
            ui::print_json(&findings)?;
        } else {
            let lines: Vec<String> =
                findings.iter().map(|finding| finding.render(context.palette())).collect();
            ui::print(&lines.join("\n"))?;
        }
        let has_failed = findings.iter().any(|finding| finding.status == Verdict::Failed);
        Ok(if config.is_err() { ExitCode::from(2) } else { ExitCode::from(u8::from(has_failed)) })
    }
}

fn join_paths(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(", ")
}

/// Checks each distinct model with one small request. The requests run concurrently.
async fn models(context: &Context, config: &Config, keeper_pool: &KeeperPool) -> Vec<Finding> {
    let mut distinct: Vec<(Vec<&str>, &ModelConfig)> = Vec::new();
    for (purpose, model) in config.models.all() {
        match distinct.iter_mut().find(|(_, other)| other.is_same_model(model)) {
            Some((uses, _)) => uses.push(purpose),
            None => distinct.push((vec![purpose], model)),
        }
    }
    let checks = distinct.into_iter().map(|(uses, model)| async move {
        let title = format!("{} on {} ({})", model.name, model.provider.name(), uses.join(", "));
        match &model.server {
            Server::Local(local) => local_model(title, local, keeper_pool).await,
            Server::Remote(_) => {
                remote_model(title, &Model::standalone(&connection(config, model), &context.home)).await
            }
        }
    });
    join_all(checks).await
}

fn connection(config: &Config, model: &ModelConfig) -> Connection {
    Connection { model: model.clone(), network: config.network.clone(), secrets: config.secrets.clone() }
}

/// Sends the model a request, and reports its window, the source of its key, and its price.
async fn remote_model(title: String, model: &Model) -> Finding {
    if let Err(failure) = model.check().await {
        let remedy = failure.remedy().unwrap_or(match (failure.cause, failure.retryability) {
            (Cause::Unreachable, _) => {
                "Check that the server is up, and that \"base_url\" and any proxy are right."
            }
            (_, Retryability::Transient { .. }) => {
                "This may pass: try again later. A run would wait and retry."
            }
            (_, Retryability::Permanent) => {
                "Check the model's settings, such as \"extra_body\", or use another model."
            }
        });
        return Verdict::Failed
            .finding("model", format!("{title}: {}", failure.message_without_remedy()))
            .with_remedy(remedy);
    }
    let ((), server_models) = tokio::join!(model.probe(), model.list_models());
    let server_models = server_models.unwrap_or_default();
    let window =
        model.window().map_or("unknown window".to_owned(), |tokens| format!("a window of {tokens} tokens"));
    let key = model.config().key_source().map(|source| format!(", the key in {source}")).unwrap_or_default();
    let price = match &model.config().price {
        Some(Price::Free) => "no charge".to_owned(),
        Some(Price::Reported) => "the server reports the cost".to_owned(),
        listed => listed.as_ref().and_then(Price::rates).map_or("unknown price".to_owned(), |rates| {
            format!("${} in and ${} out for a million", rates.input, rates.output)
        }),
    };
    let detail = format!("{title} answers; {window}{key}; {price}");
    if !server_models.is_empty() && find_model(&server_models, model.name()).is_none() {
        let hint = suggest_similar_names(&server_models, model.name());
        let mut remedy = format!("`hakase models` does not list this name{hint}");
        if model.window().is_none() {
            remedy += &format!("\n{UNKNOWN_WINDOW}");
        }
        return Verdict::Warning.finding("model", detail).with_remedy(remedy);
    }
    let finding = Verdict::Ok.finding("model", detail);
    if model.window().is_none() { finding.with_remedy(UNKNOWN_WINDOW) } else { finding }
}

/// Reports how old the catalogue's prices are.
fn catalogue(context: &Context) -> Option<Finding> {
    let Catalogue { date, source, .. } = Catalogue::all(Some(&context.home)).into_iter().next()?;
    let finding = Verdict::Ok.finding("prices", format!("from {source}, as of {date}"));
    let is_old = date < Timestamp::now().before(MAX_CATALOGUE_AGE).day();
    Some(if is_old { finding.with_remedy("`hakase models --refresh` fetches today's.") } else { finding })
}

/// Checks that `llama-server` starts. It does not load the model.
async fn local_model(title: String, local: &LocalModel, keeper_pool: &KeeperPool) -> Finding {
    match output_of(keeper_pool, &local.server, &["--version"]).await {
        Ok(_) => {
            Verdict::Ok.finding("model", format!("{title}: llama-server starts; the model was not loaded"))
        }
        Err(cause) => Verdict::Failed
            .finding("model", format!("{title}: {} {cause}", local.server.display()))
            .with_remedy(INSTALL_LLAMA_SERVER),
    }
}

/// Checks the budgets. Returns `None` if no price is missing and there is no daily budget to report on.
fn budget(context: &Context, config: &Config) -> Option<Finding> {
    if let Err(error) = config.check_prices() {
        return Some(
            Verdict::Failed
                .finding("budget", "a dollar budget is set, and a price is missing")
                .with_remedy(one_line(&error.to_string(), 500)),
        );
    }
    let daily = Some(config.daily_budget).filter(|daily| daily.is_set())?;
    let today = context.spent_today().ok()?;
    Some(match over_budget(&Limits::default(), Spent::default(), daily, today) {
        Some(reason) => Verdict::Warning.finding("budget", "every run pauses at once").with_remedy(reason),
        None => Verdict::Ok
            .finding("budget", format!("today: {} tokens, {}", today.tokens(), dollars(today.cost_usd))),
    })
}

/// Reports which calls need an approval, and which tools are denied.
fn approvals(rules: &Rules) -> Finding {
    let tools_with = |permission| rules.permissions.iter().filter(move |(_, given)| **given == permission);
    let mut needing_approval = vec!["leaving the sandbox or opening a closed place"];
    if rules.answer != Permission::Allow {
        needing_approval.extend(match rules.ask_commands.as_deref() {
            None => {
                Some("commands that publish, delete remotely, or discard your uncommitted work or history")
            }
            Some([]) => None,
            Some(_) => Some("sandbox.ask_commands"),
        });
        needing_approval.extend(tools_with(Permission::Ask).map(|(tool, _)| tool.as_str()));
    }
    let denied: String =
        tools_with(Permission::Deny).map(|(tool, _)| format!("; {tool} is denied")).collect();
    let policy = if rules.answer == Permission::Deny { "always denied" } else { "needed" };
    Verdict::Ok.finding("approval", format!("{policy} for {}{denied}", needing_approval.join(", ")))
}

/// Checks the journal for damage.
async fn database(context: &Context) -> Finding {
    let path = context.home.database().display().to_string();
    match context.examine_database().await {
        Ok(health) if health.damaged == 0 && health.fault.is_none() => {
            let kept = context.retention().ok().flatten().map_or("until `hakase prune`".to_owned(), |time| {
                format!("for {}", count((time.as_secs() / 86_400) as usize, "day"))
            });
            let sessions = count(health.sessions, "session");
            Verdict::Ok.finding("database", format!("{path} is sound, with {sessions}, kept {kept}"))
        }
        Ok(health) => match health.fault {
            Some(fault) => Verdict::Failed
                .finding("database", format!("{path} is damaged: {}", one_line(&fault, 200)))
                .with_remedy("Restore it from a backup, or save what you need with `hakase sessions export` and move it aside."),
            None => Verdict::Warning
                .finding("database", format!("{path} has {}", count(health.damaged, "damaged record")))
                .with_remedy("Sessions still open without them. Check the disk."),
        },
        Err(error) => Verdict::Failed
            .finding("database", error.to_string())
            .with_remedy("Check the permissions and the free space there, or set HAKASE_HOME to another folder."),
    }
}
