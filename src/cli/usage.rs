//! `hakase usage`.

use std::collections::HashMap;
use std::process::ExitCode;

use serde::Serialize;

use super::{Context, Result};
use crate::journal::Journal;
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

struct Account {
    rows: Vec<Row>,
    header: &'static str,
    footer: (&'static str, Spent),
}

impl Usage {
    pub fn execute(self, context: &Context) -> Result {
        let journal = context.journal()?;
        let account = match &self.id {
            Some(id) => Account::of_session(&journal, &journal.session(id)?.id)?,
            None => Account::of_all(&journal)?,
        };
        if self.json {
            ui::print_json(&account.rows)?
        } else {
            ui::print(&account.table(context.palette()))?
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// For the TUI.
pub fn report(journal: &Journal, id: &SessionId) -> Result<String> {
    Ok(Account::of_session(journal, id)?.table(Palette::PLAIN))
}

impl Account {
    fn of_session(journal: &Journal, id: &SessionId) -> Result<Self> {
        let total = journal.spent_by_session()?.into_iter().find(|(session, _)| session == id);
        let row = |(agent, model, spent): (AgentId, String, Spent)| Row {
            session: id.clone(),
            agent: Some(agent),
            model: Some(model),
            spent,
            cached_share: spent.cached_share(),
        };
        let rows = journal.spent_by_agent(id)?.into_iter().map(row).collect();
        Ok(Self {
            rows,
            header: "AGENT",
            footer: ("total", total.map(|(_, spent)| spent).unwrap_or_default()),
        })
    }

    fn of_all(journal: &Journal) -> Result<Self> {
        let mut by_session: HashMap<SessionId, Spent> = journal.spent_by_session()?.into_iter().collect();
        let row = |session: SessionId| {
            let spent = by_session.remove(&session)?;
            Some(Row { spent, cached_share: spent.cached_share(), session, agent: None, model: None })
        };
        let rows = journal.sessions()?.into_iter().map(|session| session.id).filter_map(row).collect();
        Ok(Self { rows, header: "SESSION", footer: ("today, in all", journal.spent_today()?) })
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
