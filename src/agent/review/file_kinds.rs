//! Tells from a file's path what part it plays: code, prose, a report or a check.

use std::path::Path;

const CODE_EXTENSIONS: &[&str] = &[
    "bash", "c", "cc", "cjs", "clj", "cpp", "cs", "cxx", "dart", "erl", "ex", "exs", "go", "h", "hpp", "hs",
    "java", "jl", "js", "jsx", "kt", "lua", "mjs", "ml", "php", "pl", "ps1", "py", "r", "rb", "rs", "scala",
    "sh", "svelte", "swift", "ts", "tsx", "vue", "zig", "zsh",
];
const PROSE_EXTENSIONS: &[&str] = &["md", "markdown", "mdx", "rst", "adoc", "org"];
/// The files that describe a project, whatever their extension.
const PROJECT_DOCUMENTS: &[&str] = &[
    "readme",
    "changelog",
    "changes",
    "history",
    "news",
    "license",
    "authors",
    "contributing",
    "agents",
    "claude",
    "skill",
];
const REPORT_EXTENSIONS: &[&str] = &["txt", "tex", "html", "htm", "pdf", "docx", "odt", "pptx"];
/// The words in the path of a test, or of what it compares with.
const TEST_WORDS: &[&str] =
    &["test", "tests", "conftest", "pytest", "spec", "specs", "expected", "golden", "snap", "snapshots"];
/// How the name of a script that checks something begins.
const CHECK_WORDS: &[&str] = &["check", "verify", "validate", "lint", "test", "run_tests", "run-tests"];

pub fn is_code(path: &str) -> bool {
    CODE_EXTENSIONS.contains(&extension(path).as_str())
}

/// Returns whether the file is text for people, which no test depends on.
pub fn is_prose(path: &str) -> bool {
    PROSE_EXTENSIONS.contains(&extension(path).as_str()) || is_project_document(path)
}

fn is_project_document(path: &str) -> bool {
    let stem = Path::new(path).file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let extension = extension(path);
    let is_text =
        extension.is_empty() || extension == "txt" || PROSE_EXTENSIONS.contains(&extension.as_str());
    is_text && PROJECT_DOCUMENTS.contains(&stem.as_str())
}

/// Returns whether the links in this file are meant as sources. Those in a project's own pages and settings
/// are not.
pub fn is_report(path: &str, is_research: bool) -> bool {
    const PROJECT_FILES: &[&str] =
        &["requirements", "constraints", "robots.txt", "CMakeLists.txt", "index.html"];
    let name = file_name(path);
    let is_projects_own =
        is_project_document(path) || PROJECT_FILES.iter().any(|start| name.starts_with(start));
    let is_note = extension(path) == "md" && !path.starts_with("docs/");
    is_document(path) && (path.starts_with("outputs/") || (!is_projects_own && (is_research || is_note)))
}

/// Returns whether the file has the format of a report or a note.
pub fn is_document(path: &str) -> bool {
    let extension = extension(path);
    PROSE_EXTENSIONS.contains(&extension.as_str()) || REPORT_EXTENSIONS.contains(&extension.as_str())
}

pub fn is_test(path: &str) -> bool {
    let lower = path.to_lowercase();
    let mut words = lower.split(|c: char| !c.is_alphabetic());
    let is_java_test = path.contains("Test.") || path.contains("Tests.");
    !is_prose(path) && (is_java_test || words.any(|word| TEST_WORDS.contains(&word)))
}

pub fn is_named_like_check(path: &str) -> bool {
    let name = file_name(path).to_lowercase();
    CHECK_WORDS.iter().any(|word| name.starts_with(word))
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Returns the file's extension in lower case.
pub fn extension(path: &str) -> String {
    Path::new(path).extension().unwrap_or_default().to_string_lossy().to_lowercase()
}
