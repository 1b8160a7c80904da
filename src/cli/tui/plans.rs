//! Planning in the TUI: `/plan`, and the question that follows a plan.

use super::controller::TuiController;
use crate::cli::{Error, Result};
use crate::messages::AgentId;
use crate::service::Planning;
use crate::ui::tui::{Confirmation, Draft, UiRequest, UiUpdate};

impl TuiController {
    /// Runs `/plan`. An edited plan follows the word `approve`.
    pub(super) async fn plan(&mut self, words: &str) -> Result<()> {
        let (verb, edited) = words.split_once(char::is_whitespace).unwrap_or((words, ""));
        match verb {
            "" if self.session.planning == Planning::Propose => self.session.planning = Planning::None,
            "" => self.start_planning()?,
            "approve" => {
                self.claim_and_follow().await?;
                self.session.approve_plan(edited.to_owned()).await?;
            }
            "edit" => {
                let plan = self.context().proposed_plan(self.session.id())?;
                let plan = plan.ok_or_else(|| {
                    Error::Usage("there is no plan yet; Ctrl+X has the next turn propose one".to_owned())
                })?;
                self.tell(UiUpdate::Unsent(Draft {
                    text: format!("/plan approve\n{plan}"),
                    ..Draft::default()
                }));
            }
            _ => {
                self.start_planning()?;
                self.send(AgentId::orchestrator(), Draft { text: words.to_owned(), ..Draft::default() })
                    .await?;
            }
        }
        self.status.is_planning = self.session.planning == Planning::Propose;
        self.tell(UiUpdate::Status(self.status.clone()));
        Ok(())
    }

    /// A turn keeps the sandbox with which it began, so planning cannot start in the middle of one.
    fn start_planning(&mut self) -> Result<()> {
        self.session.require_idle("planning")?;
        self.session.planning = Planning::Propose;
        Ok(())
    }

    /// Asks whether to carry out the plan, if the turn that has just ended has proposed one.
    pub(super) fn offer_plan(&self) -> Result<()> {
        if self.context().proposed_plan(self.session.id())?.is_some() {
            self.tell(UiUpdate::Confirm(Confirmation {
                question: "Carry out this plan?".to_owned(),
                details:
                    "Its steps become the tasks. After a no, reply to have it changed, or use /plan edit."
                        .to_owned(),
                yes: UiRequest::Plan("approve".to_owned()),
            }));
        }
        Ok(())
    }
}
