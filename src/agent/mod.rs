//! What agents decide, as pure functions of their journal entries. Nothing here waits, stores or calls out.

mod budget;
mod citations;
mod compaction;
mod context_item;
mod crash_loop;
mod delegations;
mod environment_prompt;
mod guidance;
mod guidance_state;
mod loop_detector;
mod question;
mod report;
mod review;
mod step;
mod system_prompt;
mod transcript;

pub use budget::{Cap, ProgressTracker, StepLimitAction, over_budget};
pub use citations::{Claims, Sources};
pub use compaction::{CompactionDecision, Plan, Window};
pub use crash_loop::CrashLoopDetector;
pub use delegations::{Delegation, Delegations, DispatchAction, briefing, in_background};
pub use guidance::{Guidance, keep_brief, list_skills};
pub use question::Question;
pub use report::SubAgentReport;
pub use review::{Draft, ReviewOutcome, Suspect, file_kinds, imports, review};
pub use step::{Step, next_step};
pub use system_prompt::{build_prefix, describing};
pub use transcript::{Snapshot, Transcript};
