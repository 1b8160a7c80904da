//! The checks of the skills, the rule files and the notes.

use super::{Finding, Verdict};
use crate::cli::library::Library;
use crate::cli::rules::NONE;
use crate::messages::text::count;
use crate::rules::Rule;

pub async fn library(library: &Library) -> Vec<Finding> {
    let (catalog, rules, vault) =
        (library.places().discover(), library.rulebook().await.current(), library.vault(None));
    let mut findings = vec![Verdict::Ok.of("skills", count(catalog.skills.len(), "skill"))];
    let remedy = "Mend or remove it; `hakase skill validate` says more.";
    findings.extend(catalog.warnings().map(|warning| Verdict::Warning.of("skills", warning).remedy(remedy)));

    let loaded: Vec<&str> =
        rules.iter().filter(|rule| rule.flaw.is_none()).map(|rule| rule.source.as_str()).collect();
    findings.extend(rules.is_empty().then(|| Verdict::Ok.of("rules", NONE)));
    findings.extend((!loaded.is_empty()).then(|| Verdict::Ok.of("rules", loaded.join(", "))));
    let remedy = "Agents work without it.";
    findings.extend(
        rules
            .iter()
            .filter_map(Rule::warning)
            .map(|warning| Verdict::Warning.of("rules", warning).remedy(remedy)),
    );

    findings.push(match vault.catalog() {
        Ok(catalog) => Verdict::Ok.of(
            "knowledge",
            format!("{} in {}", count(catalog.notes().count(), "note"), vault.root().display()),
        ),
        Err(problem) => {
            Verdict::Warning.of("knowledge", problem).remedy("Set \"knowledge_dir\" to a folder of notes.")
        }
    });
    findings
}
