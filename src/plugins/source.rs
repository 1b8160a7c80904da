//! Finds the folder of the plugin that the user names, and clones a repository if that is needed.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use crate::config::{Environment, OtherAgent, read_json};
use crate::messages::CallId;
use crate::messages::text::{clip, did_you_mean};
use crate::sandbox::KeeperPool;

const MARKETPLACE: &str = ".claude-plugin/marketplace.json";
const GIT_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Fetcher<'a> {
    pub env: &'a Environment,
    pub keeper_pool: &'a KeeperPool,
    /// The folder in which repositories are cloned.
    pub scratch: &'a Path,
}

/// A folder on this machine that holds a plugin or a marketplace.
pub struct Found {
    pub folder: PathBuf,
    /// The repository or the marketplace that the folder is a part of.
    pub checkout: PathBuf,
    pub commit: Option<String>,
    /// The name for a plugin whose manifest gives none.
    pub name: String,
    /// The marketplace's entry for the plugin.
    pub entry: Option<Value>,
    /// The source in a form that finds the plugin again from any folder.
    pub source: String,
}

impl Fetcher<'_> {
    pub async fn find(&self, source: &str) -> Result<Found, String> {
        // An `@` also stands in addresses such as `git@host:path` and `https://user@host/path`.
        let is_entry = |(name, rest): &(&str, &str)| {
            !name.contains(['/', ':'])
                && (*name != "git" || !rest.contains(':'))
                && !self.env.expand_tilde(source).exists()
        };
        let (name, place) = source
            .split_once('@')
            .filter(is_entry)
            .map_or((None, source), |(name, place)| (Some(name), place));
        let found = self.open(place).await?;
        let has_manifest = found.folder.join(".claude-plugin/plugin.json").is_file();
        if name.is_none() && (has_manifest || !found.folder.join(MARKETPLACE).is_file()) {
            return Ok(found);
        }
        let marketplace = read_json(&found.folder.join(MARKETPLACE)).map_err(|problem| {
            format!("{place} is no marketplace: {}", problem.replace(&*found.folder.to_string_lossy(), place))
        })?;
        let entries = marketplace["plugins"].as_array().map_or(&[][..], Vec::as_slice);
        let names = || entries.iter().filter_map(|entry| entry["name"].as_str());
        let entry = match (name, entries) {
            (None, [only]) => only,
            (None, _) => {
                let names = names().collect::<Vec<_>>().join(", ");
                return Err(format!(
                    "{place} is a marketplace; choose a plugin with NAME@{place}. It has: {}",
                    clip(&names, 2_000)
                ));
            }
            (Some(name), _) => {
                let entry = entries.iter().find(|entry| {
                    entry["name"].as_str().is_some_and(|other| other.eq_ignore_ascii_case(name))
                });
                entry.ok_or_else(|| {
                    format!("{place} has no plugin \"{}\"{}", clip(name, 60), did_you_mean(name, names()))
                })?
            }
        };
        let name = entry["name"].as_str().unwrap_or_default().to_owned();
        let source = format!("{name}@{}", found.source);
        let plugin = self.open_entry(found, &marketplace, &entry["source"]).await?;
        Ok(Found { name, source, entry: Some(entry.clone()), ..plugin })
    }

    /// Opens a folder, a git address with an optional `#ref`, `owner/repository` on GitHub, or a marketplace that Claude
    /// Code knows by this name.
    async fn open(&self, place: &str) -> Result<Found, String> {
        let (address, reference) =
            place.split_once('#').map_or((place, None), |(address, reference)| (address, Some(reference)));
        let folder = self.env.expand_tilde(place).canonicalize().ok().filter(|folder| folder.is_dir());
        let is_bare_repository =
            |folder: &PathBuf| folder.join("HEAD").is_file() && folder.join("objects").is_dir();
        let is_short_name = address.split('/').count() == 2
            && !address.starts_with(['.', '/', '~'])
            && !address.contains(':');
        match folder.or_else(|| self.known_marketplace(place)) {
            Some(folder) if is_bare_repository(&folder) => {
                self.clone_repository(&folder.to_string_lossy(), None).await
            }
            Some(folder) => Ok(Found {
                name: folder.file_name().unwrap_or_default().to_string_lossy().into_owned(),
                source: folder.display().to_string(),
                checkout: folder.clone(),
                folder,
                commit: None,
                entry: None,
            }),
            None if is_short_name => self.clone_repository(&github(address), reference).await,
            None if address.contains(':') => self.clone_repository(address, reference).await,
            None => Err(format!(
                "{place} is no folder; name a plugin's folder, a git address, or NAME@MARKETPLACE"
            )),
        }
    }

    fn known_marketplace(&self, name: &str) -> Option<PathBuf> {
        let known =
            read_json(&OtherAgent::Claude.user_folder(self.env)?.join("plugins/known_marketplaces.json"))
                .ok()?;
        known[name]["installLocation"].as_str().map(PathBuf::from)
    }

    /// Opens the `source` of a marketplace's entry.
    async fn open_entry(&self, marketplace: Found, listing: &Value, source: &Value) -> Result<Found, String> {
        let text = |key: &str| source[key].as_str().unwrap_or_default();
        let reference = source["sha"].as_str().or(source["ref"].as_str());
        let (found, path) = match (source.as_str(), text("source")) {
            (Some(path), _) if path.starts_with('.') => (marketplace, PathBuf::from(path)),
            (Some(path), _) => {
                (marketplace, Path::new(listing["metadata"]["pluginRoot"].as_str().unwrap_or(".")).join(path))
            }
            (_, "github") => {
                (self.clone_repository(&github(text("repo")), reference).await?, text("path").into())
            }
            (_, "url" | "git-subdir") => {
                let url =
                    if text("url").contains(':') { text("url").to_owned() } else { github(text("url")) };
                (self.clone_repository(&url, reference).await?, text("path").into())
            }
            (_, kind) => {
                return Err(format!(
                    "its source is of the kind \"{}\"; fetch it yourself, and add its folder",
                    clip(kind, 40)
                ));
            }
        };
        let root = found.folder.canonicalize().unwrap_or_default();
        let folder = root
            .join(&path)
            .canonicalize()
            .ok()
            .filter(|folder| folder.starts_with(&root) && folder.is_dir());
        let folder = folder
            .ok_or_else(|| format!("its source, {}, is no folder inside its repository", path.display()))?;
        Ok(Found { folder, ..found })
    }

    /// Fetches one commit: that of a branch, a tag or a hash, or else the repository's latest.
    async fn clone_repository(&self, url: &str, reference: Option<&str>) -> Result<Found, String> {
        if reqwest::Url::parse(url).is_ok_and(|url| url.password().is_some()) {
            return Err(
                "the address holds a password, which would be stored; use one of git's credential helpers"
                    .to_owned(),
            );
        }
        let folder = self.scratch.join(CallId::random().as_str());
        std::fs::create_dir(&folder)
            .map_err(|error| format!("{} cannot be created: {error}", folder.display()))?;
        self.git(&folder, &["init", "--quiet"]).await?;
        let fetched = self
            .git(&folder, &["fetch", "--quiet", "--depth=1", "--", url, reference.unwrap_or("HEAD")])
            .await;
        fetched.map_err(|cause| format!("{url} cannot be fetched: {cause}"))?;
        self.git(&folder, &["checkout", "--quiet", "FETCH_HEAD"]).await?;
        let commit = self.git(&folder, &["rev-parse", "HEAD"]).await?.trim().to_owned();
        let name =
            url.trim_end_matches('/').trim_end_matches(".git").rsplit(['/', ':']).next().unwrap_or_default();
        Ok(Found {
            name: name.to_owned(),
            source: reference.map_or(url.to_owned(), |reference| format!("{url}#{reference}")),
            checkout: folder.clone(),
            folder,
            commit: Some(commit),
            entry: None,
        })
    }

    async fn git(&self, folder: &Path, arguments: &[&str]) -> Result<String, String> {
        self.keeper_pool.git(folder, arguments, GIT_TIMEOUT).await
    }
}

fn github(repository: &str) -> String {
    format!("https://github.com/{}.git", repository.trim_end_matches(".git"))
}
