//! The invariants of `docs/architecture.md` that can be read off the source.

use std::path::Path;

/// A folder may use only the rows below its own.
const LAYERS: &[&[&str]] = &[
    &["cli"],
    &["actors"],
    &["ui"],
    &["agent"],
    &["tools"],
    &["providers", "images", "mcp", "skills", "knowledge", "rules", "schedule", "undo"],
    &["journal", "control", "web"],
    &["sandbox"],
    &["workspace"],
    &["config"],
    &["documents"],
    &["messages"],
];

/// What may appear in one folder only.
const OWNERS: &[(&str, &str)] = &[
    ("ractor", "actors"),
    ("rusqlite", "journal"),
    ("rmcp", "mcp"),
    ("indicatif", "ui"),
    ("ratatui", "ui"),
    ("Command::new", "sandbox"),
    ("tokio::process", "sandbox"),
    ("finish_reason", "providers"),
];

/// Each source file's folder, path and code without comments.
fn sources() -> Vec<(String, String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = ignore::WalkBuilder::new(&root)
        .standard_filters(false)
        .build()
        .flatten()
        .filter(|file| file.depth() > 1);
    let source = |path: &Path| {
        let text = std::fs::read_to_string(path).unwrap();
        let name = path.strip_prefix(&root).unwrap().display().to_string();
        let code: Vec<&str> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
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
            let used = path.split(|c: char| !c.is_alphanumeric()).next().unwrap();
            assert!(used == folder || row(used) > row(&folder), "{name} uses {used}");
            assert!(folder != "ui" || matches!(used, "ui" | "config" | "messages"), "{name} uses {used}");
        }
    }
}

#[test]
fn each_outside_concern_has_one_folder() {
    for (folder, name, code) in sources() {
        for (word, owner) in OWNERS {
            assert!(
                folder == *owner || !code.contains(word),
                "{name} holds {word}, which belongs in {owner}/"
            );
        }
    }
}

#[test]
fn there_is_no_global_state() {
    for (_, name, code) in sources() {
        let is_global =
            |line: &str| line.split_whitespace().any(|word| word == "static" || word == "thread_local!");
        assert!(!code.lines().any(is_global) && !code.contains("registry::"), "{name}");
    }
}
