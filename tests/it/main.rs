//! Drives the real binary against a strict scripted model. One test binary, since each further one links again.

#![allow(clippy::unwrap_used, reason = "a helper that panics fails its test")]

mod support;

mod approvals;
mod board;
mod budgets;
mod chaos;
mod citations;
mod commands;
mod compaction;
mod compatible_servers;
mod completion;
mod config;
mod credentials;
mod delegation;
mod downloads;
mod failures;
mod files;
mod first_run;
mod images;
mod jobs;
mod knowledge;
mod layering;
mod local_model;
mod loops;
mod mcp;
mod mcp_official;
mod mcp_settings;
mod model_settings;
mod network;
mod pages;
mod python;
mod rate_limits;
mod resume;
mod rules;
mod run;
mod sandbox;
mod search;
mod sessions;
mod shell;
mod skill_use;
mod skills;
mod steering;
mod storage;
mod supervision;
mod trust;
mod tui;
mod tui_commands;
mod tui_terminal;
mod undo;
mod upgrade;
mod windows;
mod wires;
