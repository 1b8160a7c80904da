//! Decides what agents do. Every decision is a pure function of journal entries: nothing here waits, stores
//! anything or calls a model.
//!
//! A [`Transcript`] holds one agent's state, which is built by applying its entries in order. [`next_step`]
//! reads that state and says what to do next. Before a model call, `budget` checks the limits and
//! `compaction` makes the conversation fit the context window. Before a final answer is accepted, `review`
//! checks it. The actors carry these decisions out and store the results as new entries.

mod budget;
mod compaction;
mod context_item;
mod crash_loop;
mod delegations;
mod environment_prompt;
mod guidance;
mod guidance_state;
mod hook_state;
mod listing;
mod loop_detector;
mod question;
mod report;
pub mod review;
mod session_report;
mod situation;
mod step;
mod system_prompt;
mod transcript;

pub use budget::{DefaultCap, ProgressTracker, StepLimitAction, over_budget};
pub use compaction::{CompactionDecision, ContextWindow, SummaryPlan};
pub use crash_loop::CrashLoopDetector;
pub use delegations::{Delegation, Delegations, DispatchAction, first_message, in_background};
pub use guidance::{Guidance, keep_guidance};
pub use listing::{list_agents, list_skills};
pub use question::Question;
pub use report::SubAgentReport;
pub use review::{
    ChangedCheckFile, DraftAnswer, OutputSchema, ReviewOutcome, SummaryBuilder, file_kinds, imports, review,
};
pub use session_report::ReportBuilder;
pub use situation::{Situation, time_warning};
pub use step::{Step, next_step};
pub use system_prompt::{build_prefix, image_description_request, orchestrator_definition};
pub use transcript::{RequestSnapshot, Transcript};
