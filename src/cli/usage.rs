//! `hakase usage`: prints the tokens and the cost of sessions.

use std::process::ExitCode;

use serde::Serialize;

use super::{Context, Result};
use crate::messages::{AgentId, SessionId, Spent};
use crate::ui::{self, Palette, Tone};

#[derive(clap::Args)]
pub struct Usage {
    /// Show this session, by agent and model
    id: Option<SessionId>,
    /// Print one JSON array
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    session: SessionId,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<AgentId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<String>,
    #[serde(flatten)]
    spent: Spent,
    cached_share: f64,
}

/// A table of usage, with the heading of its first column and a labelled total as its last line.
struct UsageReport {
    rows: Vec<Row>,
    header: &'static str,
    footer: (&'static str, Spent),
}

impl Usage {
    pub fn execute(self, context: &Context) -> Result {
        let report = match &self.id {
            Some(id) => UsageReport::of_session(context, &context.session(id)?.id)?,
            None => UsageReport::of_all(context)?,
        };
        if self.json {
            ui::print_json(&report.rows)?
        } else {
            ui::print(&report.table(context.palette()))?
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Returns the table that `/usage` shows.
pub fn report(context: &Context, id: &SessionId) -> Result<String> {
    Ok(UsageReport::of_session(context, id)?.table(Palette::PLAIN))
}

impl UsageReport {
    fn of_session(context: &Context, id: &SessionId) -> Result<Self> {
        let total = context.spent_by_session()?.into_iter().find(|(session, _)| session == id);
        let total = total.map(|(_, spent)| spent).unwrap_or_default();
        let row = |(agent, model, spent): (AgentId, String, Spent)| Row {
            session: id.clone(),
            agent: Some(agent),
            model: Some(model),
            spent,
            cached_share: spent.cached_share(),
        };
        let rows = context.spent_by_agent(id)?.into_iter().map(row).collect();
        Ok(Self { rows, header: "AGENT", footer: ("total", total) })
    }

    fn of_all(context: &Context) -> Result<Self> {
        let row = |(session, spent): (SessionId, Spent)| Row {
            session,
            agent: None,
            model: None,
            spent,
            cached_share: spent.cached_share(),
        };
        let rows = context.spent_by_session()?.into_iter().map(row).collect();
        Ok(Self { rows, header: "SESSION", footer: ("today, in all", context.spent_today()?) })
    }

    fn table(&self, palette: Palette) -> String {
        let name = |row: &Row| match (&row.agent, &row.model) {
            (Some(agent), Some(model)) => format!("{agent} ({model})"),
            _ => row.session.to_string(),
        };
        let lines = self.rows.iter().map(|row| cells(Tone::Plain, name(row), row.spent));
        let lines = lines.chain([cells(Tone::Strong, self.footer.0.to_owned(), self.footer.1)]).collect();
        ui::table(palette, [self.header, "STEPS", "INPUT", "CACHED", "OUTPUT", "COST"], lines)
    }
}

fn cells(tone: Tone, name: String, spent: Spent) -> [(Tone, String); 6] {
    let [steps, input, output] =
        [spent.steps, spent.input_tokens, spent.output_tokens].map(|number| number.to_string());
    let cached = format!("{} ({:.0}%)", spent.cached_tokens, spent.cached_share() * 100.0);
    [name, steps, input, cached, output, spent.cost()].map(|text| (tone, text))
}
