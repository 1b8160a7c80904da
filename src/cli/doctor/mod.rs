//! `hakase doctor`: checks each thing that a run depends on, and says how to mend it.

mod library;
mod live;
mod machine;
mod outside;
mod protection;
mod schedule;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;

use self::machine::{output_of, python, terminal};
use self::outside::{mcp, web};
use self::protection::{grants, sandbox, undo};
use super::library::Library;
use super::{Context, Result, import};
use crate::agent::over_budget;
use crate::config::{Catalogue, Config, Connection, LocalModel, ModelConfig, Price, Server, Warnings};
use crate::journal::Journal;
use crate::messages::text::{count, dollars, one_line};
use crate::messages::{Limits, Permission, Rules, Spent, Timestamp};
use crate::providers::{Cause, Model, Retryability, close_names, find_model};
use crate::sandbox::KeeperPool;
use crate::ui::{self, Palette, Tone};

/// Older prices get a hint to refresh them.
const CATALOGUE_LIFE: Duration = Duration::from_secs(60 * 86_400);

#[derive(clap::Args)]
pub struct Doctor {
    /// Try the main model for real, with a few hundred tokens, and print a table for a bug report
    #[arg(long)]
    live: bool,
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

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
    fn of(self, check: &'static str, detail: impl Into<String>) -> Finding {
        Finding { check, status: self, detail: detail.into(), remedy: None }
    }
}

impl Finding {
    fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    fn show(&self, palette: Palette) -> String {
        let (tone, mark) = match self.status {
            Verdict::Ok => (Tone::Good, "✓"),
            Verdict::Warning => (Tone::Warning, "!"),
            Verdict::Failed => (Tone::Bad, "✗"),
            Verdict::Skipped => (Tone::Quiet, "-"),
        };
        let (mark, check) =
            (palette.paint(tone, mark), palette.paint(Tone::Strong, &format!("{:9}", self.check)));
        let remedy =
            self.remedy.as_ref().map(|remedy| palette.paint(Tone::Quiet, &format!("\n{:12}{remedy}", "")));
        format!("{mark} {check} {}{}", palette.paint(Tone::Plain, &self.detail), remedy.unwrap_or_default())
    }
}

impl Doctor {
    pub async fn execute(self, context: &Context) -> Result {
        if self.live {
            return live::execute(context, self.json).await;
        }
        let (workspace, mut warnings) = (context.current_folder()?, Warnings::default());
        let config = context.config_quietly(&workspace, &mut warnings);
        let secrets = context.secrets(&workspace);
        let keeper_pool = KeeperPool::new(&context.env, &secrets);

        let mut findings = vec![match &config {
            Ok(config) if config.files.is_empty() => {
                Verdict::Ok.of("config", "no file; the environment gives the settings")
            }
            Ok(config) => Verdict::Ok.of("config", listed(&config.files)),
            Err(error) => Verdict::Failed
                .of("config", error.to_string())
                .remedy("`hakase setup` writes settings that work; `hakase doctor` then checks the rest."),
        }];
        let warnings = warnings.0.into_iter();
        findings.extend(
            warnings.map(|text| Verdict::Warning.of("config", text).remedy("Mend or remove that setting.")),
        );
        match &config {
            Ok(config) => {
                findings.extend(models(context, config, &keeper_pool).await);
                findings.extend(catalogue(context));
                findings.extend(budget(context, config));
            }
            Err(_) => {
                findings.push(Verdict::Skipped.of("model", "not checked, since the settings cannot be used"))
            }
        }
        findings.extend([
            sandbox(context, config.as_ref().ok(), &workspace, &keeper_pool).await,
            python(context, &keeper_pool).await,
        ]);
        if let Ok(config) = &config {
            findings.push(web(config));
            findings.extend(mcp(context, config).await);
            findings.extend(library::library(&Library::of(context, config.library.clone())).await);
        }
        findings.extend(schedule::schedule(context, &workspace));
        let invitation = context.journal().ok().and_then(|journal| import::invitation(&journal, &workspace));
        findings.extend(invitation.map(|text| {
            Verdict::Warning.of("import", text).remedy("`hakase import --dry-run` shows what it would do.")
        }));
        findings.extend([database(context), terminal(context)]);
        if let Ok(config) = &config {
            findings.extend([approvals(&config.terms.rules), undo(context, config, &workspace)]);
            findings.extend(grants(context, &workspace));
        }
        findings.iter_mut().for_each(|finding| secrets.hide_in(&mut finding.detail));

        if self.json {
            ui::print_json(&findings)?;
        } else {
            ui::print(
                &findings
                    .iter()
                    .map(|finding| finding.show(context.palette()))
                    .collect::<Vec<_>>()
                    .join("\n"),
            )?;
        }
        let has_failed = findings.iter().any(|finding| finding.status == Verdict::Failed);
        Ok(if config.is_err() { ExitCode::from(2) } else { ExitCode::from(u8::from(has_failed)) })
    }
}

fn listed(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(", ")
}

/// Each distinct model gets one small request, all at once.
async fn models(context: &Context, config: &Config, keeper_pool: &KeeperPool) -> Vec<Finding> {
    let mut distinct: Vec<(Vec<&str>, &ModelConfig)> = Vec::new();
    for (job, model) in config.models.all() {
        match distinct.iter_mut().find(|(_, other)| other.is_same_model(model)) {
            Some((jobs, _)) => jobs.push(job),
            None => distinct.push((vec![job], model)),
        }
    }
    let checks = distinct.into_iter().map(|(jobs, model)| async move {
        let title = format!("{} on {} ({})", model.name, model.provider.name(), jobs.join(", "));
        match &model.server {
            Server::Local(local) => local_model(title, local, keeper_pool).await,
            Server::Remote(_) => {
                remote_model(title, &Model::alone(&connection(config, model), &context.home)).await
            }
        }
    });
    join_all(checks).await
}

fn connection(config: &Config, model: &ModelConfig) -> Connection {
    Connection { model: model.clone(), network: config.network.clone(), secrets: config.secrets.clone() }
}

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
        return Verdict::Failed.of("model", format!("{title}: {}", failure.symptom())).remedy(remedy);
    }
    let ((), offers) = tokio::join!(model.probe(), model.list_models());
    let offers = offers.unwrap_or_default();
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
    if !offers.is_empty() && find_model(&offers, model.name()).is_none() {
        let hint = close_names(&offers, model.name());
        return Verdict::Warning
            .of("model", detail)
            .remedy(format!("`hakase models` does not list this name{hint}"));
    }
    Verdict::Ok.of("model", detail)
}

/// Says how old the prices are.
fn catalogue(context: &Context) -> Option<Finding> {
    let Catalogue { date, source, .. } = Catalogue::all(Some(&context.home)).into_iter().next()?;
    let finding = Verdict::Ok.of("prices", format!("from {source}, as of {date}"));
    let is_old = date < Timestamp::now().before(CATALOGUE_LIFE).day();
    Some(if is_old { finding.remedy("`hakase models --refresh` fetches today's.") } else { finding })
}

async fn local_model(title: String, local: &LocalModel, keeper_pool: &KeeperPool) -> Finding {
    match output_of(keeper_pool, &local.server, &["--version"]).await {
        Ok(_) => Verdict::Ok.of("model", format!("{title}: llama-server starts; the model was not loaded")),
        Err(cause) => Verdict::Failed
            .of("model", format!("{title}: {} {cause}", local.server.display()))
            .remedy("Install llama.cpp (from conda-forge or Homebrew), or set \"local.server\" to the path of llama-server."),
    }
}

/// Only where there is a budget to keep.
fn budget(context: &Context, config: &Config) -> Option<Finding> {
    if let Err(error) = config.check_prices() {
        return Some(
            Verdict::Failed
                .of("budget", "a dollar budget is set, and a price is missing")
                .remedy(one_line(&error.to_string(), 500)),
        );
    }
    let daily = Some(config.daily_budget).filter(|daily| daily.is_set())?;
    let today = Journal::open(&context.home).and_then(|journal| journal.spent_today()).ok()?;
    Some(match over_budget(&Limits::default(), Spent::default(), daily, today) {
        Some(reason) => Verdict::Warning.of("budget", "every run pauses at once").remedy(reason),
        None => {
            Verdict::Ok.of("budget", format!("today: {} tokens, {}", today.tokens(), dollars(today.cost_usd)))
        }
    })
}

fn approvals(rules: &Rules) -> Finding {
    let tools = |permission| rules.permissions.iter().filter(move |(_, given)| **given == permission);
    let mut asks = vec!["leaving the sandbox or opening a closed place"];
    if rules.answer != Permission::Allow {
        asks.extend(match rules.ask_commands.as_deref() {
            None => {
                Some("commands that publish, delete remotely, or discard your uncommitted work or history")
            }
            Some([]) => None,
            Some(_) => Some("sandbox.ask_commands"),
        });
        asks.extend(tools(Permission::Ask).map(|(tool, _)| tool.as_str()));
    }
    let denied: String = tools(Permission::Deny).map(|(tool, _)| format!("; {tool} is denied")).collect();
    let fate = if rules.answer == Permission::Deny { "always denied" } else { "needed" };
    Verdict::Ok.of("approval", format!("{fate} for {}{denied}", asks.join(", ")))
}

fn database(context: &Context) -> Finding {
    let path = context.home.database().display().to_string();
    match Journal::open(&context.home).and_then(|journal| journal.examine()) {
        Ok(health) if health.damaged == 0 && health.fault.is_none() => {
            let kept = context.retention().ok().flatten().map_or("until `hakase prune`".to_owned(), |time| {
                format!("for {}", count((time.as_secs() / 86_400) as usize, "day"))
            });
            let sessions = count(health.sessions, "session");
            Verdict::Ok.of("database", format!("{path} is sound, with {sessions}, kept {kept}"))
        }
        Ok(health) => match health.fault {
            Some(fault) => Verdict::Failed
                .of("database", format!("{path} is damaged: {}", one_line(&fault, 200)))
                .remedy("Restore it from a backup, or save what you need with `hakase sessions export` and move it aside."),
            None => Verdict::Warning
                .of("database", format!("{path} has {}", count(health.damaged, "damaged record")))
                .remedy("Sessions still open without them. Check the disk."),
        },
        Err(error) => Verdict::Failed
            .of("database", error.to_string())
            .remedy("Check the permissions and the free space there, or set HAKASE_HOME to another folder."),
    }
}
