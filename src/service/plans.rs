//! Plans: a turn in which nothing can be changed, and the turn that carries its answer out.

use serde::{Deserialize, Serialize};

use super::{Error, Result, Service};
use crate::actors::RunSpec;
use crate::config::Config;
use crate::documents::list_items;
use crate::journal::{Guard, Prompt};
use crate::messages::{AgentId, Entry, MessageKind, Outcome, SessionId};
use crate::sandbox::SandboxBackend;

/// A plan with more steps than this is too fine to be a board.
const MAX_STEPS: usize = 100;

/// What a turn has to do with a plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Planning {
    #[default]
    None,
    /// The workspace is read-only, and the answer is a plan.
    Propose,
    /// The turn carries out the plan that the last one has proposed. A prompt that is not empty replaces that plan.
    Approve,
}

impl Service {
    /// Returns the plan that the session's last turn has proposed, if it has.
    pub fn proposed_plan(&self, id: &SessionId) -> Result<Option<String>> {
        if !self.is_planning(id)? {
            return Ok(None);
        }
        Ok(if let Outcome::Completed { text, .. } = self.journal()?.outcome(id)? { Some(text) } else { None })
    }

    /// Returns whether the session's last turn was to propose a plan, and has not done so yet.
    pub(super) fn has_unfinished_plan(&self, id: &SessionId) -> Result<bool> {
        Ok(self.is_planning(id)? && self.proposed_plan(id)?.is_none())
    }

    /// Returns whether the session's last turn was to propose a plan.
    pub fn is_planning(&self, id: &SessionId) -> Result<bool> {
        let journal = self.journal()?;
        Ok(journal.find_session(id)?.is_some() && journal.last_turn(id)?.1.is_some_and(|turn| turn.is_plan))
    }

    /// Keeps a run from changing anything, because the user has chosen to plan since its turn began.
    pub(super) fn make_read_only(&self, spec: &mut RunSpec) -> Result<()> {
        if spec.config.turn_config.is_plan {
            return Ok(());
        }
        require_enforced(&spec.backend)?;
        spec.config.turn_config.is_plan = true;
        let notice = Entry::message(
            MessageKind::Notice,
            "The user has made the workspace read-only until your next answer.",
        );
        self.journal()?.append(&spec.info.id, Guard::None, &[(AgentId::orchestrator(), notice)])?;
        Ok(())
    }

    /// Changes a turn's settings and its prompt, so that it proposes a plan or carries one out.
    pub(super) fn apply_planning(
        &self,
        planning: Planning,
        id: &SessionId,
        config: &mut Config,
        prompt: &mut Prompt,
    ) -> Result<()> {
        match planning {
            Planning::None if self.is_planning(id)? => {
                self.note("planning is over, and the agent can change files again");
                prompt.add_notice("Planning is over, and you can change files again.")
            }
            Planning::None => {}
            Planning::Propose => {
                config.turn_config.is_plan = true;
                prompt.add_notice(include_str!("plan.md").trim_end());
            }
            Planning::Approve => {
                let missing = || {
                    Error::Invalid(format!(
                        "session {id} has no plan to approve, since its last turn has not ended with one; ask for one with --plan"
                    ))
                };
                let proposed = self.proposed_plan(id)?.ok_or_else(missing)?;
                let edited = Some(prompt.text.trim().to_owned())
                    .filter(|text| !text.is_empty() && text != proposed.trim());
                prompt.tasks = steps_of(edited.as_deref().unwrap_or(&proposed))?;
                prompt.text = match edited {
                    Some(plan) => {
                        format!("I have edited your plan, and approve this version. Carry it out.\n\n{plan}")
                    }
                    None => "I approve your plan. Carry it out.".to_owned(),
                };
                prompt.add_notice("Planning is over, and you can change files again.");
            }
        }
        Ok(())
    }
}

/// Fails unless this sandbox can make the workspace read-only.
pub(super) fn require_enforced(backend: &SandboxBackend) -> Result<()> {
    if backend.is_enforced() {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "a plan needs the kernel's sandbox to make the workspace read-only, and the sandbox \"{}\" cannot do that here; \
         `hakase doctor` says why",
        backend.name()
    )))
}

/// Returns the steps of a plan. One that has no list is a single step.
fn steps_of(plan: &str) -> Result<Vec<String>> {
    match list_items(plan) {
        steps if steps.is_empty() => Ok(vec!["Carry out the approved plan".to_owned()]),
        steps if steps.len() > MAX_STEPS => {
            Err(Error::Invalid(format!("the plan has {} steps; shorten it to {MAX_STEPS}", steps.len())))
        }
        steps => Ok(steps),
    }
}
