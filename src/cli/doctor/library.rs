//! Checks the skills, the rule files, the notes and the memory.

use super::{Finding, Verdict};
use crate::cli::rules::NO_RULE_FILES;
use crate::config::Environment;
use crate::messages::text::count;
use crate::rules::Rule;
use crate::service::Library;

pub async fn library(library: &Library, env: &Environment) -> Vec<Finding> {
    let catalog = library.skill_paths().discover();
    let rules = library.rules().await.current();
    let vault = library.vault(None);
    let mut findings = vec![Verdict::Ok.finding("skills", count(catalog.skills.len(), "skill"))];
    let remedy = "Mend or remove it; `hakase skill validate` says more.";
    findings.extend(
        catalog.warnings().map(|warning| Verdict::Warning.finding("skills", warning).with_remedy(remedy)),
    );

    let loaded: Vec<&str> =
        rules.iter().filter(|rule| rule.error.is_none()).map(|rule| rule.source.as_str()).collect();
    if rules.is_empty() {
        findings.push(Verdict::Ok.finding("rules", NO_RULE_FILES));
    }
    if !loaded.is_empty() {
        findings.push(Verdict::Ok.finding("rules", loaded.join(", ")));
    }
    for warning in rules.iter().filter_map(Rule::warning) {
        findings.push(Verdict::Warning.finding("rules", warning).with_remedy("Agents work without it."));
    }

    findings.push(match vault.catalog() {
        Ok(catalog) => Verdict::Ok.finding(
            "knowledge",
            format!("{} in {}", count(catalog.notes().count(), "note"), vault.root().display()),
        ),
        Err(problem) => Verdict::Warning
            .finding("knowledge", problem)
            .with_remedy("Set \"knowledge_dir\" to a folder of notes."),
    });
    findings.extend(vault.try_embedding_model().map(|tried| {
        match tried {
            Ok(name) => {
                Verdict::Ok.finding("knowledge", format!("notes are also found by meaning, with {name}"))
            }
            Err(problem) => Verdict::Warning
                .finding("knowledge", problem)
                .with_remedy("Check \"embedding_model\". Notes are still found by their words."),
        }
    }));

    for server in library.config.language_servers.servers(env) {
        let command = &server.command;
        findings.push(match env.programs(command).next().is_some() || env.expand_tilde(command).is_file() {
            true => Verdict::Ok.finding("lsp", format!("{} uses {command} (not tried)", server.name)),
            false => Verdict::Warning
                .finding("lsp", format!("{command}, the language server for {}, is not on PATH", server.name))
                .with_remedy("Install it, or mend its \"command\" in \"lsp\"."),
        });
    }

    let memory = library.memory();
    let remedy = "Shorten or mend the file.";
    findings.extend(
        memory
            .recall(usize::MAX)
            .warnings
            .into_iter()
            .map(|warning| Verdict::Warning.finding("memory", warning).with_remedy(remedy)),
    );
    findings.extend(memory.items().map(|items| Verdict::Ok.finding("memory", count(items.len(), "item"))));
    findings
}
