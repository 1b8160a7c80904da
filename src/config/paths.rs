//! Functions on the paths that settings name.

use std::path::{Component, Path, PathBuf};

/// Returns the root of the git repository that holds the workspace, or else the workspace itself.
pub fn project_root(workspace: &Path) -> &Path {
    workspace.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(workspace)
}

/// Returns whether a list item is an http or https address instead of a path.
pub fn is_url(text: &str) -> bool {
    let scheme = text.trim().split_once("://").map(|(scheme, _)| scheme.to_lowercase());
    matches!(scheme.as_deref(), Some("http" | "https"))
}

/// Returns the path without `.` and `..`, so that its prefix shows where it lies. Links are not followed.
pub fn normalize(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |so_far, step| match step {
        Component::ParentDir => so_far.parent().unwrap_or(&so_far).to_owned(),
        step => so_far.join(step),
    })
}
