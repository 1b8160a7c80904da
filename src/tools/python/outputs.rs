//! Finds what a script has put in `outputs/`.

use std::collections::BTreeMap;
use std::time::SystemTime;

use ignore::WalkBuilder;

use crate::journal;
use crate::sandbox::{Access, PathPolicy};
use crate::tools::ToolContext;
use crate::tools::call::on_thread;

const MAX_ENTRIES: usize = 20_000;
const MAX_NAMED: usize = 20;

/// Each file with its size and the time of its last change.
pub struct Outputs(BTreeMap<String, (u64, SystemTime)>);

impl Outputs {
    pub async fn scan(call: &ToolContext) -> journal::Result<Self> {
        let services = call.services.clone();
        on_thread(move || Self::list(&services.sandbox.paths)).await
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

    pub fn news_since(&self, before: &Self) -> Option<String> {
        let mut news = self.0.iter().filter(|(name, now)| before.0.get(*name) != Some(now));
        let named: Vec<String> = news
            .by_ref()
            .take(MAX_NAMED)
            .map(|(name, (bytes, _))| format!("{name} ({bytes} bytes)"))
            .collect();
        let more = Some(news.count()).filter(|&more| more > 0).map(|more| format!(", and {more} more"));
        (!named.is_empty())
            .then(|| format!("\n[new files: {}{}]", named.join(", "), more.unwrap_or_default()))
    }
}
