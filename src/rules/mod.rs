//! Loads rule files: `AGENTS.md`, `CLAUDE.md` and the other instructions that agents are given.
//!
//! Rules come from the project, from the user's home, and from configured files and URLs. A rule file in a subfolder
//! of the workspace is given to an agent only when it reads something there. Every file is scanned for prompt
//! injection, and a suspicious one is blocked until the user allows it.

mod imports;
mod places;
mod rule;
pub mod scan;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use futures_util::future::join_all;
use globset::Glob;
use parking_lot::Mutex;
use reqwest::Url;
use tokio::sync::OnceCell;

pub use imports::mentions;
use places::{AGENTS, CLAUDE, find_in};
pub use rule::{Rule, RuleError, Scope};
pub use scan::InjectionFinding;

use crate::config::{Environment, Home, LibraryConfig, SetupFolder};
use crate::documents::front_matter::FrontMatter;
use crate::documents::{self, stamp};
use crate::messages::text::{head, size};
use crate::messages::{AgentDefinition, Digest, Timestamp};
use crate::sandbox::{PathPolicy, write_privately};
use crate::web::{Clients, read_body, root_cause};

const MAX_BYTES: u64 = 4 << 20;
const MAX_IMPORT_DEPTH: usize = 4;
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
/// The context window, in tokens, that is assumed for a model whose window is not known.
const ASSUMED_WINDOW: u64 = 128_000;

/// Finds, reads and caches the rule files of one workspace.
pub struct RuleSet {
    config: LibraryConfig,
    env: Environment,
    home: Home,
    setup_folders: Vec<SetupFolder>,
    paths: PathPolicy,
    /// The rules that come from URLs.
    fetched: OnceCell<Vec<Rule>>,
    /// The last result of [`Self::current`], with a fingerprint of the files' metadata at that time.
    cache: Mutex<Option<(i64, Arc<[Rule]>)>>,
}

impl RuleSet {
    pub fn new(config: &LibraryConfig, env: &Environment, home: &Home, paths: &PathPolicy) -> Self {
        let fetched = OnceCell::new_with(config.instruction_urls.is_empty().then(Vec::new));
        Self {
            config: config.clone(),
            env: env.clone(),
            setup_folders: config.setup_folders(env, home),
            home: home.clone(),
            paths: paths.clone(),
            fetched,
            cache: Mutex::default(),
        }
    }

    /// Returns whether this agent is given the rules.
    pub fn applies_to(&self, agent: &AgentDefinition) -> bool {
        self.config.apply_to.is_empty() || self.config.apply_to.iter().any(|role| agent.has_role(role))
    }

    /// Returns the length at which one rule file is truncated.
    pub fn max_chars(&self) -> usize {
        self.config.max_chars
    }

    pub fn is_fetched(&self) -> bool {
        self.fetched.initialized()
    }

    /// Downloads the rules that are configured as URLs. Only the first call does any work.
    pub async fn fetch(&self) {
        let fetch_all = || async {
            let clients = Clients::following_redirects(&self.config.network);
            join_all(self.config.instruction_urls.iter().map(|url| self.fetch_one(&clients, url))).await
        };
        self.fetched.get_or_init(fetch_all).await;
    }

    /// Returns the rules in the order in which an agent reads them. The same list is returned until a file changes.
    pub fn current(&self) -> Arc<[Rule]> {
        let files = self.files();
        let mut cache = self.cache.lock();
        let fingerprint_with = |rules: &[Rule]| {
            let imported = rules
                .iter()
                .filter(|rule| matches!(rule.scope, Scope::Imported | Scope::UserImport))
                .map(|rule| Path::new(&rule.source));
            fingerprint(files.iter().map(|(path, _)| path.as_path()).chain(imported))
        };
        if let Some((_, rules)) =
            cache.as_ref().filter(|(earlier, rules)| Some(*earlier) == fingerprint_with(rules))
        {
            return rules.clone();
        }
        let mut rules = Vec::new();
        let mut seen = Vec::new();
        for (path, scope) in &files {
            self.read_with_imports(path, *scope, MAX_IMPORT_DEPTH, &mut seen, &mut rules);
        }
        rules.extend(self.fetched.get().into_iter().flatten().cloned());
        let rules: Arc<[Rule]> = rules.into();
        *cache = fingerprint_with(&rules)
            .filter(|_| self.is_fetched())
            .map(|fingerprint| (fingerprint, rules.clone()));
        rules
    }

    /// Adds a file to `rules`, followed by the files that it imports. `seen` has the real paths of the files that were
    /// added before.
    fn read_with_imports(
        &self,
        path: &Path,
        scope: Scope,
        depth: usize,
        seen: &mut Vec<PathBuf>,
        rules: &mut Vec<Rule>,
    ) {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if seen.contains(&real) {
            return;
        }
        seen.push(real);
        let rule = self.read(path, scope);
        let may_import = depth > 0 && rule.error.is_none() && scope != Scope::Custom;
        let imported = if may_import { imports::files(&rule.text, path, &self.env) } else { Vec::new() };
        let paths = rule.paths.clone();
        // People keep copies of their rules for several agents.
        let is_copy = |other: &Rule| {
            scope == Scope::User && rule.error.is_none() && other.scope == scope && other.text == rule.text
        };
        if !rules.iter().any(is_copy) {
            rules.push(rule);
        }
        let first_import = rules.len();
        let import_scope = if matches!(scope, Scope::User | Scope::UserImport) {
            Scope::UserImport
        } else {
            Scope::Imported
        };
        for file in imported {
            self.read_with_imports(&file, import_scope, depth - 1, seen, rules);
        }
        for import in rules[first_import..].iter_mut().filter(|import| import.paths.is_empty()) {
            import.paths.clone_from(&paths);
        }
    }

    /// Returns the rules that apply to `path` alone: the files in the folders between the workspace and it, the outermost
    /// first, and those whose `paths` match it.
    pub fn nested(&self, path: &Path) -> Vec<Rule> {
        let workspace = self.paths.workspace();
        let folders =
            path.ancestors().take_while(|folder| folder.starts_with(workspace) && *folder != workspace);
        let find = |folder: &Path| {
            let fallback = || find_in(folder, &CLAUDE).filter(|_| self.find_in_project(&AGENTS).is_empty());
            find_in(folder, &AGENTS).or_else(fallback)
        };
        let is_new = |file: &PathBuf| file != path && !self.config.instruction_files.contains(file);
        let files: Vec<PathBuf> = folders.filter_map(find).filter(is_new).collect();
        // The agent checks its rules before each model call, so the latest list is current enough.
        let cached = self.cache.lock().as_ref().map(|(_, rules)| rules.clone());
        let general = cached.unwrap_or_else(|| self.current());
        let mut seen = general
            .iter()
            .filter(|rule| rule.paths.is_empty())
            .map(|rule| PathBuf::from(&rule.source))
            .collect();
        let mut rules = Vec::new();
        for file in files.iter().rev() {
            self.read_with_imports(file, Scope::Nested, MAX_IMPORT_DEPTH, &mut seen, &mut rules);
        }
        let names: Vec<&Path> =
            self.config.search_folders.iter().filter_map(|folder| path.strip_prefix(folder).ok()).collect();
        rules.extend(general.iter().filter(|rule| names.iter().any(|name| rule.is_for(name))).cloned());
        rules
    }

    fn read(&self, path: &Path, scope: Scope) -> Rule {
        let source = path.display().to_string();
        let root = self.config.root();
        let is_outside = !path.starts_with(root);
        let real = match scope {
            Scope::User => Ok(path.to_owned()),
            Scope::Custom if is_outside => Ok(path.to_owned()),
            Scope::UserImport if is_outside && !self.paths.is_secret(path) => Ok(path.to_owned()),
            Scope::Imported if is_outside && !self.approval_file(&source).exists() => {
                return Rule::failed(source, scope, RuleError::OutsideProject);
            }
            Scope::Imported if is_outside && !self.paths.is_secret(path) => Ok(path.to_owned()),
            _ => self.paths.resolve_guidance_file(path, root).map_err(|refusal| refusal.to_string()),
        };
        let bytes =
            real.and_then(|real| documents::read_bytes(&real, MAX_BYTES).map_err(|error| error.to_string()));
        self.parse_rule(source, scope, bytes)
    }

    /// Records that the user accepts the lines which the scan has flagged. The file is blocked again if one of them
    /// changes.
    pub fn allow(&self, rule: &Rule, findings: &[InjectionFinding]) -> io::Result<()> {
        Home::create_private(self.home.path())?;
        write_privately(&self.approval_file(&rule.source), digest(findings).as_str().as_bytes())
    }

    /// Undoes [`Self::allow`], and returns whether the file had been allowed.
    pub fn revoke(&self, rule: &Rule) -> bool {
        fs::remove_file(self.approval_file(&rule.source)).is_ok()
    }

    /// Returns the file that stores the digest of the lines which the user has allowed.
    fn approval_file(&self, source: &str) -> PathBuf {
        self.home.approval_file("rules", source)
    }

    async fn fetch_one(&self, clients: &Clients, url: &Url) -> Rule {
        let get = async {
            let failed = |error: reqwest::Error| root_cause(&error.without_url());
            let response = clients.for_url(url)?.get(url.clone()).send().await.map_err(failed)?;
            if !response.status().is_success() {
                return Err(format!("the server answered {}", response.status()));
            }
            match read_body(response, MAX_BYTES as usize).await.map_err(failed)? {
                bytes if bytes.len() as u64 > MAX_BYTES => {
                    Err(format!("it is larger than {}", size(MAX_BYTES)))
                }
                bytes => Ok(bytes),
            }
        };
        let slow = |_| Err(format!("there was no answer within {} s", FETCH_TIMEOUT.as_secs()));
        let bytes = tokio::time::timeout(FETCH_TIMEOUT, get).await.unwrap_or_else(slow);
        // The query and the user name may hold a token, so the source omits the name and shows a hash of the query.
        let mark = url.query().map(|query| format!("?{}", head(Digest::of(query.as_bytes()).as_str(), 6)));
        let source =
            format!("{}{}{}", url.origin().ascii_serialization(), url.path(), mark.unwrap_or_default());
        self.parse_rule(source, Scope::Custom, bytes)
    }

    /// Decodes a rule file and scans it for prompt injection.
    fn parse_rule(&self, source: String, scope: Scope, bytes: Result<Vec<u8>, String>) -> Rule {
        let decode = |bytes: Vec<u8>| documents::decode(&bytes).map_err(RuleError::NotText);
        let text = match bytes.map_err(RuleError::Unreadable).and_then(decode) {
            Ok(text) => text,
            Err(flaw) => return Rule::failed(source, scope, flaw),
        };
        let is_allowed = |findings: &[InjectionFinding]| {
            fs::read_to_string(self.approval_file(&source))
                .is_ok_and(|stored| stored == digest(findings).as_str())
        };
        let findings = scan::find_injections(&text);
        let is_blocked = !findings.is_empty() && !is_allowed(&findings);
        let front_matter = FrontMatter::of(&text);
        let paths = patterns(front_matter.get("paths"));
        if let Some(error) = paths.iter().find_map(|pattern| Glob::new(pattern).err()) {
            let line =
                text.lines().position(|line| line.contains(error.glob().unwrap_or_default())).unwrap_or(0)
                    + 1;
            return Rule::failed(source, scope, RuleError::Unreadable(format!("line {line}: {error}")));
        }
        let text = if paths.is_empty() || is_blocked { text } else { front_matter.body().to_owned() };
        Rule { scope, text, paths, error: is_blocked.then_some(RuleError::Blocked(findings)), source }
    }
}

/// Returns how many characters the rules may take together. That is about a quarter of the context window, at three
/// characters to a token.
pub fn max_total_chars(window: Option<u64>) -> usize {
    window.unwrap_or(ASSUMED_WINDOW) as usize / 4 * 3
}

/// Sums up the metadata of these files. Returns `None` if one has changed too recently for that to be reliable.
fn fingerprint<'a>(mut files: impl Iterator<Item = &'a Path>) -> Option<i64> {
    let now = Timestamp::now();
    files.try_fold(0, |fingerprint, path| match path.metadata() {
        Ok(file) => Some(stamp::mix(fingerprint, stamp::settled(&file, now)?)),
        Err(_) => Some(stamp::mix(fingerprint, 2)),
    })
}

/// Returns the patterns of a list, or of a text in which commas outside of braces separate them.
fn patterns(value: documents::front_matter::Value) -> Vec<String> {
    let mut patterns = Vec::new();
    for item in value.items() {
        let mut is_in_braces = false;
        let text = item.text();
        let parts = text.split(|c| {
            is_in_braces = c == '{' || (is_in_braces && c != '}');
            c == ',' && !is_in_braces
        });
        patterns.extend(
            parts
                .map(|part| part.trim().trim_matches(['"', '\'']).to_owned())
                .filter(|part| !part.is_empty()),
        );
    }
    patterns
}

fn digest(findings: &[InjectionFinding]) -> Digest {
    Digest::of(findings.iter().flat_map(|finding| [&finding.text, "\n"]).collect::<String>().as_bytes())
}
