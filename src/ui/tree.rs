//! Draws the supervision tree.

use std::time::Duration;

use super::{Palette, Tone, duration, table};
use crate::messages::text::one_line;
use crate::messages::{ActorState, ActorView};

/// Formats the actors as a table whose first column draws the tree.
pub fn tree(palette: Palette, actors: &[ActorView]) -> String {
    let row = |(branch_lines, actor): (String, &ActorView)| {
        let (tone, state) = match actor.state {
            ActorState::Running => (Tone::Good, "running"),
            ActorState::Restarting => (Tone::Warning, "restarting"),
            ActorState::Failed => (Tone::Bad, "failed"),
        };
        let idle = if actor.step.is_empty() {
            String::new()
        } else {
            duration(Duration::from_millis(actor.idle_ms))
        };
        [
            (Tone::Plain, format!("{branch_lines}{}", actor.id)),
            (tone, state.to_owned()),
            (if actor.restarts == 0 { Tone::Quiet } else { Tone::Warning }, actor.restarts.to_string()),
            (Tone::Plain, idle),
            (Tone::Plain, one_line(&actor.step, 60)),
        ]
    };
    table(
        palette,
        ["ACTOR", "STATE", "RESTARTS", "IDLE", "STEP"],
        outline(actors).into_iter().map(row).collect(),
    )
}

/// Lists the actors depth first, each with the branch lines (such as `├─ `) to print before its name.
pub fn outline(actors: &[ActorView]) -> Vec<(String, &ActorView)> {
    let mut rows = Vec::new();
    descend(actors, None, "", &mut rows);
    rows
}

/// Appends the children of `parent` to `rows`, each followed by its own descendants.
fn descend<'a>(
    actors: &'a [ActorView],
    parent: Option<&str>,
    indent: &str,
    rows: &mut Vec<(String, &'a ActorView)>,
) {
    let mut children = actors.iter().filter(|actor| actor.parent.as_deref() == parent).peekable();
    while let Some(actor) = children.next() {
        let (branch, below) = match (parent, children.peek()) {
            (None, _) => ("", ""),
            (_, Some(_)) => ("├─ ", "│  "),
            (_, None) => ("└─ ", "   "),
        };
        rows.push((format!("{indent}{branch}"), actor));
        if actor.role == "supervisor" {
            descend(actors, Some(&actor.id), &format!("{indent}{below}"), rows);
        }
    }
}
