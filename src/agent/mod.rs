//! What agents decide, as pure functions of their journal entries. Nothing here waits, stores or calls out.

mod allowance;
mod bearings;
mod citations;
mod compaction;
mod guidance;
mod passage;
mod question;
mod repetition;
mod report;
mod review;
mod role;
mod roster;
mod setting;
mod step;
mod strikes;
mod transcript;

pub use allowance::{Cap, Headway, Overtime, over_budget};
pub use citations::{Claims, Sources};
pub use compaction::{Plan, Room, Window};
pub use guidance::{Guidance, keep_brief, list_skills};
pub use question::Question;
pub use report::Findings;
pub use review::{Draft, Suspect, Verdict, file_kinds, imports, review};
pub use role::{describing, pin};
pub use roster::{Duty, Roster, Ticket, briefing, in_background};
pub use step::{Step, next_step};
pub use strikes::Strikes;
pub use transcript::{Snapshot, Transcript};
