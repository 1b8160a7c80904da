//! Finds the files that a script has created or changed in `outputs/`.

use std::collections::BTreeMap;
use std::time::SystemTime;

use ignore::WalkBuilder;

use crate::journal;
use crate::sandbox::{Access, PathPolicy};
use crate::tools::ToolContext;
use crate::tools::call::run_blocking;

const MAX_ENTRIES: usize = 20_000;
const MAX_NAMED: usize = 20;

/// A snapshot of `outputs/`, which has the size and the modification time of each file.
pub struct Outputs(BTreeMap<String, (u64, SystemTime)>);

impl Outputs {
    pub async fn scan(context: &ToolContext) -> journal::Result<Self> {
        let services = context.services.clone();
        run_blocking(move || Self::list(&services.sandbox.paths)).await
    }

    fn list(paths: &PathPolicy) -> Self {
        let folder = paths.resolve("outputs", Access::Read).ok();
        let walk = folder.map(|folder| WalkBuilder::new(folder).standard_filters(false).build());
        let files = walk.into_iter().flatten().flatten().take(MAX_ENTRIES).filter_map(|entry| {
            let file = entry.metadata().ok().filter(|file| file.is_file())?;
            Some((paths.show(entry.path()), (file.len(), file.modified().ok()?)))
        });
        Self(files.collect())
    }

    /// Returns a note for the model that names the files which are new or have changed since `before`.
    pub fn describe_changes_since(&self, before: &Self) -> Option<String> {
        let mut changed = self.0.iter().filter(|(name, now)| before.0.get(*name) != Some(now));
        let named: Vec<String> = changed
            .by_ref()
            .take(MAX_NAMED)
            .map(|(name, (bytes, _))| format!("{name} ({bytes} bytes)"))
            .collect();
        if named.is_empty() {
            return None;
        }
        let more = match changed.count() {
            0 => String::new(),
            more => format!(", and {more} more"),
        };
        Some(format!("\n[new files: {}{}]", named.join(", "), more))
    }
}
