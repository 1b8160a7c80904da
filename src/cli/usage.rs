//! `hakase usage`.

use std::collections::HashMap;
use std::process::ExitCode;

use serde::Serialize;

use super::{Context, Result};
use crate::messages::text::dollars;
use crate::messages::{AgentId, SessionId, Spent};
use crate::ui::{self, Tone};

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
}

impl Usage {
    pub fn execute(self, context: &Context) -> Result {
        let journal = context.journal()?;
        let mut by_session: HashMap<SessionId, Spent> = journal.spent_by_session()?.into_iter().collect();
        let (rows, header, footer): (Vec<Row>, _, _) = match &self.id {
            Some(id) => {
                journal.session(id)?;
                let row = |(agent, model, spent)| Row {
                    session: id.clone(),
                    agent: Some(agent),
                    model: Some(model),
                    spent,
                };
                let total = by_session.remove(id).unwrap_or_default();
                (journal.spent_by_agent(id)?.into_iter().map(row).collect(), "AGENT", ("total", total))
            }
            None => {
                let row = |session: SessionId| {
                    Some(Row { spent: by_session.remove(&session)?, session, agent: None, model: None })
                };
                let sessions = journal.sessions()?.into_iter().map(|session| session.id);
                (sessions.filter_map(row).collect(), "SESSION", ("today, in all", journal.spent_today()?))
            }
        };
        if self.json {
            ui::print_json(&rows)?;
            return Ok(ExitCode::SUCCESS);
        }
        let name = |row: &Row| match (&row.agent, &row.model) {
            (Some(agent), Some(model)) => format!("{agent} ({model})"),
            _ => row.session.to_string(),
        };
        let lines = rows.iter().map(|row| cells(Tone::Plain, name(row), row.spent));
        let lines = lines.chain([cells(Tone::Strong, footer.0.to_owned(), footer.1)]).collect();
        ui::print(&ui::table(
            context.palette(),
            [header, "STEPS", "INPUT", "CACHED", "OUTPUT", "COST"],
            lines,
        ))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn cells(tone: Tone, name: String, spent: Spent) -> [(Tone, String); 6] {
    let cost = match (spent.unpriced_calls, spent.cost_usd) {
        (0, cost) => dollars(cost),
        (_, 0.0) => "unknown".to_owned(),
        (_, cost) => format!("over {}", dollars(cost)),
    };
    let [steps, input, cached, output] =
        [spent.steps, spent.input_tokens, spent.cached_tokens, spent.output_tokens]
            .map(|number| number.to_string());
    [name, steps, input, cached, output, cost].map(|text| (tone, text))
}
