//! What agents decide, as pure functions of their journal entries. Nothing here waits, stores or calls out.

mod letter;
mod question;
mod report;
mod role;
mod roster;
mod step;
mod strikes;
mod transcript;

pub use question::Question;
pub use report::Findings;
pub use role::{describing, pin};
pub use roster::{Duty, Roster, Ticket, briefing, in_background};
pub use step::{Step, next_step};
pub use strikes::Strikes;
pub use transcript::{Snapshot, Transcript};
