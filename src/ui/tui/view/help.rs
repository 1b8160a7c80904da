//! The text of the help.

use crate::ui::tui::block::Block;
use crate::ui::tui::commands::COMMANDS;
use crate::ui::tui::text::{ColorRole, Row};

/// The sections of the help. Each has a title, and a list of keys with what they do.
const KEYS: &[(&str, &[(&str, &str)])] = &[
    (
        "Everywhere",
        &[
            ("Ctrl+C", "Clear the input, or else interrupt, or else quit"),
            ("Esc Esc", "Interrupt the run; background jobs go on"),
            ("Esc", "Close, dismiss, or go back to the input"),
            ("Ctrl+/  ?  F1", "This help"),
            ("Tab", "Focus: input, chat, files, tasks, agents, log"),
            ("Ctrl+S", "Show or hide the agents, services and log"),
            ("Ctrl+T", "Show or hide thinking"),
            ("Ctrl+O", "Expand or fold all output"),
            ("Ctrl+Y", "Copy an answer or a code block"),
            ("Ctrl+Z  Ctrl+L", "Suspend; repaint"),
        ],
    ),
    (
        "Input",
        &[
            ("Enter", "Send; during a run, queue for the next model call"),
            ("Shift+Enter  Ctrl+J", "New line"),
            ("Shift+Tab", "Ask before edits, or stop asking"),
            ("Ctrl+X", "Only plan, or stop planning"),
            ("!command", "Run a shell command yourself"),
            ("↑ ↓", "Earlier prompts"),
            ("Ctrl+A  Ctrl+E", "Start and end of the line"),
            ("Ctrl+U  Ctrl+W  Ctrl+K", "Clear all, a word, the rest of the line"),
            ("@  Ctrl+V", "Attach a file; paste an image"),
            ("Backspace", "With no text, remove the last attachment"),
            ("Ctrl+G", "Write in $EDITOR"),
        ],
    ),
    (
        "Panes",
        &[
            ("↑ k  ↓ j  wheel", "Scroll"),
            ("PgUp b  PgDn f", "A page"),
            ("u  d", "Half a page"),
            ("Home g  End G", "Top and bottom"),
            ("← →  Enter", "Chat: pick a call, and expand it"),
            ("Enter s xx rr", "Agents: read, steer, stop, restart"),
            ("Shift+drag", "Select text with the mouse"),
        ],
    ),
];

/// Returns the blocks of the help: the keys, and then the commands.
pub fn help() -> Vec<Block> {
    let heading = |title| Block::Item(Row::default(), Row::of(ColorRole::Plain.bold(), title));
    let line = |keys: &str, about| {
        Block::Item(Row::of(ColorRole::Accent, &format!("{keys:24}")), Row::of(ColorRole::Plain, about))
    };
    let mut blocks = Vec::new();
    for (title, keys) in KEYS {
        blocks.push(heading(*title));
        blocks.extend(keys.iter().map(|(keys, about)| line(keys, *about)));
        blocks.push(heading(""));
    }
    blocks.push(heading("Commands"));
    blocks.extend(
        COMMANDS
            .iter()
            .map(|command| line(&format!("/{} {}", command.name, command.arguments), command.about)),
    );
    blocks
}
