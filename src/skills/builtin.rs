//! The skills that are part of the binary.

use std::fs;

use super::skill::FILE_NAME;
use super::{Scope, Skill};
use crate::config::Home;
use crate::sandbox::write_privately;

macro_rules! embed {
    ($($name:literal => $path:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../", $path)))),*]
    };
    ($($path:literal),* $(,)?) => {
        embed!($($path => $path),*)
    };
}

const SKILLS: &[(&str, &str)] = embed! {
    "research" => "skills/research/SKILL.md",
    "data-analysis" => "skills/data-analysis/SKILL.md",
    "digest" => "skills/digest/SKILL.md",
    "report" => "skills/report/SKILL.md",
    "hakase" => "skills/hakase/SKILL.md",
    "init" => "skills/init/SKILL.md",
    "review" => "skills/review/SKILL.md",
};

/// The pages of the manual, which are the files of the built-in skill `hakase`. Every page in `docs/` must be listed.
const MANUAL: &[(&str, &str)] = embed! {
    "README.md",
    "CONTRIBUTING.md",
    "config/config.example.json",
    "docs/agents.md",
    "docs/api.md",
    "docs/approvals.md",
    "docs/architecture.md",
    "docs/benchmarks.md",
    "docs/channels.md",
    "docs/choose-a-model.md",
    "docs/commands.md",
    "docs/configuration.md",
    "docs/daemon.md",
    "docs/dashboard.md",
    "docs/data.md",
    "docs/documents.md",
    "docs/editors.md",
    "docs/fleet.md",
    "docs/embedding.md",
    "docs/first-task.md",
    "docs/github-action.md",
    "docs/hooks.md",
    "docs/install.md",
    "docs/knowledge.md",
    "docs/language-servers.md",
    "docs/long-tasks.md",
    "docs/mcp-server.md",
    "docs/mcp.md",
    "docs/memory.md",
    "docs/models.md",
    "docs/notifications.md",
    "docs/other-agents.md",
    "docs/performance.md",
    "docs/plugins.md",
    "docs/python.md",
    "docs/reliability.md",
    "docs/reports.md",
    "docs/research.md",
    "docs/review.md",
    "docs/rules.md",
    "docs/sandbox.md",
    "docs/schedules.md",
    "docs/settings.md",
    "docs/skills.md",
    "docs/terms.md",
    "docs/testing.md",
    "docs/tools.md",
    "docs/traces.md",
    "docs/troubleshooting.md",
    "docs/tui.md",
    "docs/usage.md",
    "docs/waiting.md",
    "docs/worktrees.md",
};

pub fn skills(home: &Home) -> impl Iterator<Item = Skill> {
    let place = home.cache().join("skills");
    SKILLS.iter().filter_map(move |(name, text)| {
        Skill::parse(&place.join(name).join(FILE_NAME), text, &place, Scope::Builtin).ok()
    })
}

/// Puts the skill's files where tools can read them, and returns its text.
pub fn unpack(skill: &Skill) -> Result<&'static str, String> {
    let (_, text) = SKILLS.iter().find(|(name, _)| *name == skill.name).ok_or("it is not built in")?;
    let manual = MANUAL.iter().filter(|_| skill.name == "hakase").copied();
    for (name, text) in manual.chain([(FILE_NAME, *text)]) {
        let file = skill.folder().join(name);
        if !fs::read(&file).is_ok_and(|old| old == text.as_bytes()) {
            let written =
                Home::create_private(skill.folder()).and_then(|()| write_privately(&file, text.as_bytes()));
            written.map_err(|error| format!("{} cannot be written: {error}", file.display()))?;
        }
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn every_skill_and_every_page_of_the_manual_is_embedded() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let names = |folder| {
            fs::read_dir(root.join(folder))
                .unwrap()
                .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        };
        for page in names("docs").filter(|name| name.ends_with(".md")) {
            assert!(MANUAL.iter().any(|(name, _)| *name == format!("docs/{page}")), "{page}");
        }
        for skill in names("skills") {
            assert!(SKILLS.iter().any(|(name, _)| *name == skill), "{skill}");
            assert_eq!(crate::skills::validate(&root.join("skills").join(skill)).problems, [""; 0]);
        }
    }
}
