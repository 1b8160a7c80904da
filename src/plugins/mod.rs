//! Installs, updates and removes plugins.
//!
//! A plugin is first fetched and copied to a temporary folder, from which the user can be shown what it would run.
//! Installing it moves that very copy into hakase's home, so later changes to its source have no effect.

mod copy;
mod source;

use std::fs::{self, File};
use std::io;
use std::path::Path;

use tempfile::TempDir;

use self::source::Fetcher;
use crate::config::{Environment, Home, InstalledPlugin, Plugin};
use crate::messages::CallId;
use crate::sandbox::{KeeperPool, write_privately};

/// A plugin that has been fetched, and is not installed yet.
pub struct StagedPlugin {
    pub plugin: Plugin,
    pub source: String,
    pub commit: Option<String>,
    /// The folder that holds the copy until it is installed.
    _staging: TempDir,
}

/// Fetches the plugin that `source` names: a folder, a git repository, or `NAME@MARKETPLACE`.
pub async fn stage(
    source: &str,
    env: &Environment,
    home: &Home,
    keeper_pool: &KeeperPool,
) -> Result<StagedPlugin, String> {
    let staging = Home::create_private(&home.plugins())
        .and_then(|()| tempfile::Builder::new().prefix(".staging-").tempdir_in(home.plugins()))
        .map_err(cannot_write(home))?;
    let found = Fetcher { env, keeper_pool, scratch: staging.path() }.find(source.trim()).await?;
    let root = staging.path().join("plugin");
    copy::folder(&found.folder, &root, &found.checkout)?;
    let mut plugin = Plugin::open(&root, &found.name, home)
        .map_err(|problem| problem.replace(&*root.to_string_lossy(), source))?;
    // A marketplace's entry may stand in for the manifest.
    if let Some(entry) = found.entry.filter(|_| plugin.manifest.is_null()) {
        write_privately(&plugin.manifest_file, entry.to_string().as_bytes()).map_err(cannot_write(home))?;
        plugin = Plugin::open(&root, &found.name, home)?;
    }
    if plugin.name.is_empty() {
        return Err(
            "the plugin has no usable name; give it a \"name\" in .claude-plugin/plugin.json".to_owned()
        );
    }
    Ok(StagedPlugin { plugin, source: found.source, commit: found.commit, _staging: staging })
}

impl StagedPlugin {
    /// Installs the plugin, in place of any of the same name.
    pub fn install(self, home: &Home) -> Result<InstalledPlugin, String> {
        let name = self.plugin.name.clone();
        let folder = format!("installed/{name}/{}", CallId::random());
        let record = InstalledPlugin { name, source: self.source, commit: self.commit, folder };
        change_list(home, |list| {
            let versions = home.plugins().join("installed").join(&record.name);
            let earlier = list.extract_if(.., |other| other.name == record.name).next();
            // A running session may still use the version before this one, so only older ones are deleted.
            let in_use = earlier.map(|earlier| home.plugins().join(earlier.folder));
            for version in fs::read_dir(&versions).into_iter().flatten().flatten() {
                if Some(version.path()) != in_use {
                    fs::remove_dir_all(version.path())?;
                }
            }
            Home::create_private(&versions)?;
            fs::rename(&self.plugin.root, home.plugins().join(&record.folder))?;
            list.push(record.clone());
            Ok(())
        })?;
        Ok(record)
    }

    /// Returns whether this copy has the same files as an installed one.
    pub fn is_same_as(&self, installed: &Path) -> bool {
        copy::digest(&self.plugin.root) == copy::digest(installed)
    }
}

/// Removes a plugin and its copies. What its programs have stored is kept.
pub fn remove(home: &Home, plugin: &InstalledPlugin) -> Result<(), String> {
    change_list(home, |list| {
        list.retain(|other| other.name != plugin.name);
        Ok(())
    })?;
    match fs::remove_dir_all(home.plugins().join("installed").join(&plugin.name)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(cannot_write(home)(error)),
        _ => Ok(()),
    }
}

/// Changes the list of installed plugins, under a lock.
fn change_list(
    home: &Home,
    change: impl FnOnce(&mut Vec<InstalledPlugin>) -> io::Result<()>,
) -> Result<(), String> {
    let lock = File::create(home.plugins().join("installed.lock")).map_err(cannot_write(home))?;
    lock.lock().map_err(cannot_write(home))?;
    let mut list = InstalledPlugin::all(home)?;
    let write = |list: &[InstalledPlugin]| {
        write_privately(&InstalledPlugin::list_file(home), &serde_json::to_vec_pretty(list)?)
    };
    change(&mut list).and_then(|()| write(&list)).map_err(cannot_write(home))
}

fn cannot_write(home: &Home) -> impl Fn(io::Error) -> String {
    |error| format!("{} cannot be written: {error}", home.plugins().display())
}
