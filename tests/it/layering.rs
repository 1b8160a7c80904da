//! The invariants of `docs/architecture.md` that can be read off the source.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

const FRONT_ENDS: &[&str] = &["cli", "api.rs", "server", "channels", "acp", "mcp_server"];

/// A folder may use only the rows below its own.
const LAYERS: &[&[&str]] = &[
    &["cli", "api.rs"],
    &["server", "channels", "acp"],
    &["mcp_server"],
    &["service"],
    &["actors"],
    &["ui"],
    &["agent"],
    &["tools"],
    &["knowledge", "schedule", "plugins"],
    &["chat", "fleet"],
    &["report"],
    &[
        "providers",
        "images",
        "lsp",
        "mcp",
        "skills",
        "rules",
        "traces",
        "undo",
        "citations",
        "memory",
        "agent_files",
        "hooks",
        "worktrees",
    ],
    &["journal", "control", "web"],
    &["extraction"],
    &["sandbox"],
    &["workspace"],
    &["config"],
    &["documents"],
    &["messages"],
];

/// What may appear only in these folders.
const OWNERS: &[(&str, &str)] = &[
    ("ractor", "actors"),
    ("rusqlite", "journal"),
    ("rmcp", "mcp mcp_server"),
    ("agent_client_protocol", "acp"),
    ("axum", "server"),
    ("indicatif", "ui"),
    ("ratatui", "ui"),
    ("Command::new", "sandbox"),
    ("tokio::process", "sandbox"),
    ("finish_reason", "providers traces"),
];

/// Returns each source file's folder, path and code, without comments, tests and fuzz targets.
fn sources() -> Vec<(String, String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = ignore::WalkBuilder::new(&root)
        .standard_filters(false)
        .filter_entry(|entry| entry.file_name() != "fuzzing")
        .build()
        .flatten()
        .filter(|file| file.depth() > 1 || file.file_name() == "api.rs")
        .filter(|file| file.file_name() != "tests.rs");
    let source = |path: &Path| {
        let text = std::fs::read_to_string(path).unwrap();
        let name = path.strip_prefix(&root).unwrap().display().to_string();
        let code: Vec<&str> = text
            .split("\n#[cfg(test)]\nmod tests {")
            .next()
            .unwrap()
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect();
        (name.split('/').next().unwrap().to_owned(), name, code.join("\n"))
    };
    let sources: Vec<_> = files
        .filter(|file| file.path().extension() == Some("rs".as_ref()))
        .map(|file| source(file.path()))
        .collect();
    assert!(sources.len() > 50);
    sources
}

#[test]
fn a_folder_uses_only_those_below_it() {
    let row = |folder: &str| {
        LAYERS.iter().position(|row| row.contains(&folder)).unwrap_or_else(|| panic!("no layer {folder:?}"))
    };
    for (folder, name, code) in sources() {
        for path in code.split("crate::").skip(1) {
            let used = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
            assert!(used == folder || row(used) > row(&folder), "{name} uses {used}");
            assert!(folder != "ui" || matches!(used, "ui" | "config" | "messages"), "{name} uses {used}");
        }
    }
}

/// Returns whether the code has this text at the start of a name, and not inside a longer one.
fn has_word(code: &str, word: &str) -> bool {
    code.match_indices(word).any(|(at, _)| !code.split_at(at).0.ends_with(char::is_alphanumeric))
}

#[test]
fn each_outside_concern_has_one_folder() {
    for (folder, name, code) in sources() {
        for (word, owner) in OWNERS {
            assert!(
                owner.split(' ').any(|owner| owner == folder) || !has_word(&code, word),
                "{name} holds {word}, which belongs in {owner}/"
            );
        }
    }
}

#[test]
fn there_is_no_global_state() {
    for (_, name, code) in sources() {
        let code = code.replace("#[global_allocator]\nstatic", "");
        let is_global =
            |line: &str| line.split_whitespace().any(|word| word == "static" || word == "thread_local!");
        assert!(!code.lines().any(is_global) && !code.contains("ractor::registry"), "{name}");
    }
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

#[test]
fn a_front_end_reaches_sessions_only_through_the_service() {
    for (_, name, code) in sources().iter().filter(|(folder, ..)| FRONT_ENDS.contains(&folder.as_str())) {
        for folder in ["actors", "journal", "control", "undo"] {
            assert!(!code.contains(&format!("crate::{folder}")), "{name} uses {folder}");
        }
        for forbidden in ["Journal", "Entry", "Guard", "Ownership"] {
            assert!(words(code).all(|word| word != forbidden), "{name} names {forbidden}");
        }
    }
}

#[test]
fn the_service_knows_no_terminal() {
    for (_, name, code) in sources().iter().filter(|(folder, ..)| folder == "service") {
        for forbidden in ["crate::ui", "clap", "current_dir", "println!", "stdin()", "stdout()", "stderr()"] {
            assert!(!code.contains(forbidden), "{name} holds {forbidden}");
        }
    }
}

/// Returns, for each module directly inside a folder, the others there that it names.
fn imports_within(folder: &str) -> BTreeMap<String, BTreeSet<String>> {
    let prefix = format!("{folder}/");
    let absolute = format!("crate::{}::", folder.replace('/', "::"));
    let mut imports: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (_, name, code) in sources() {
        let Some(inner) = name.strip_prefix(&prefix).filter(|inner| *inner != "mod.rs") else { continue };
        let module = inner.split(['/', '.']).next().unwrap();
        let depth = inner.trim_end_matches("/mod.rs").split('/').count();
        let code = code.replace(&absolute, "\0").replace(&"super::".repeat(depth), "\0");
        let used = code.split('\0').skip(1).filter_map(|path| words(path).next());
        imports
            .entry(module.to_owned())
            .or_default()
            .extend(used.filter(|used| *used != module).map(str::to_owned));
    }
    imports
}

#[test]
fn the_modules_of_actors_and_config_import_one_another_in_no_circle() {
    for folder in ["actors", "actors/session", "actors/scheduler", "config"] {
        let mut imports = imports_within(folder);
        // A name that comes through the folder's `mod.rs` would hide which module it is from.
        let modules: BTreeSet<String> = imports.keys().cloned().collect();
        for (module, used) in &imports {
            assert!(
                used.is_subset(&modules),
                "{folder}/{module} must import {:?} from its own module",
                used - &modules
            );
        }
        while let Some(leaf) =
            imports.iter().find(|(_, used)| used.iter().all(|used| !imports.contains_key(used)))
        {
            let leaf = leaf.0.clone();
            imports.remove(&leaf);
        }
        assert!(imports.is_empty(), "there is a circle in {folder}: {imports:#?}");
    }
}
