//! Finds what commands may see besides the workspace: the system, toolchains, caches and a few settings
//! files.
//!
//! Everything that is not found here is closed, so a place that nobody thought of leaks nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use super::links::{self, Link};
use super::paths::is_under;
use super::secret_files::{self, Redacted};
use super::stand_ins;
use crate::config::Environment;
use crate::workspace::git::Settings;
use crate::workspace::read_no_follow;

// In these lists a leading `~` or `$VARIABLE` is expanded.

/// The folders of installed programs and libraries. The file tools may read these too. On macOS, `/System` as a whole
/// must not be listed, since `/System/Volumes/Data` holds the users' files.
const PROGRAMS: &str = "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /opt /snap /nix/store /gnu/store /run/current-system \
    /System/Library /System/Volumes/Preboot/Cryptexes /Applications /Library/Apple /Library/Developer /Library/Fonts \
    /Library/Frameworks /Library/Java /Library/Perl /Library/Python /Library/Ruby /Library/TeX";
/// The places that programs read in order to run, and the certificates that the user has chosen.
const SYSTEM: &str = "/etc /etc/resolv.conf /etc/localtime /proc /sys /var/lib /var/cache /run/opengl-driver \
    /nix/var/nix/profiles $SSL_CERT_FILE $SSL_CERT_DIR $NODE_EXTRA_CA_CERTS $REQUESTS_CA_BUNDLE $CURL_CA_BUNDLE \
    $GIT_SSL_CAINFO $PIP_CERT /Library/Preferences /private/var/db/dyld /private/var/db/mds /private/var/db/timezone \
    /private/var/select";
/// The C library looks up hosts and users through the sockets in these folders.
pub const RESOLVER_SOCKETS: &[&str] =
    &["/run/nscd", "/run/systemd/resolve", "/run/systemd/userdb", "/var/lib/sss"];

/// The caches of package managers and build tools. A tool that is not listed works too, but starts with an
/// empty cache in the private home.
const CACHES: &str = "$XDG_CACHE_HOME $CARGO_HOME $CARGO_TARGET_DIR $NPM_CONFIG_CACHE $npm_config_cache \
    $PIP_CACHE_DIR $UV_CACHE_DIR $GOCACHE $GOMODCACHE $GOPATH/pkg ~/.m2/repository $GRADLE_USER_HOME/caches \
    $GRADLE_USER_HOME/wrapper ~/.ivy2/cache ~/.nuget/packages ~/.yarn/berry ~/.bun/install/cache ~/.pub-cache \
    $XDG_DATA_HOME/pnpm/store $HF_HOME/hub";
/// The toolchains that may not be found through `PATH`.
const TOOLCHAINS: &str = "$RUSTUP_HOME $PYENV_ROOT $NVM_DIR ~/.asdf ~/.volta ~/.rbenv ~/.sdkman ~/.ghcup ~/.opam \
    ~/.conda/envs ~/.virtualenvs ~/.local/lib ~/.local/pipx ~/.gem ~/R $XDG_DATA_HOME/uv/python \
    $XDG_DATA_HOME/uv/tools $XDG_DATA_HOME/pipx $XDG_DATA_HOME/mise $XDG_DATA_HOME/fnm $XDG_DATA_HOME/virtualenvs \
    $XDG_DATA_HOME/gem $XDG_DATA_HOME/fonts ~/.fonts $XDG_CACHE_HOME/ms-playwright $XDG_CACHE_HOME/puppeteer \
    $XDG_CACHE_HOME/Cypress $XDG_CACHE_HOME/pypoetry/virtualenvs ~/Library/Python ~/Library/Caches/ms-playwright";
const GIT_SETTINGS: &str = "~/.gitconfig $XDG_CONFIG_HOME/git/config $GIT_CONFIG_GLOBAL";
/// The settings files of tools. Commands get copies of these with the credentials removed.
const SETTINGS: &str = "$XDG_CONFIG_HOME/git/ignore $XDG_CONFIG_HOME/git/attributes $NPM_CONFIG_USERCONFIG ~/.yarnrc \
    ~/.yarnrc.yml ~/.bunfig.toml $XDG_CONFIG_HOME/pnpm/rc $PIP_CONFIG_FILE $XDG_CONFIG_HOME/pip/pip.conf \
    ~/.pip/pip.conf $XDG_CONFIG_HOME/uv/uv.toml $XDG_CONFIG_HOME/pypoetry/config.toml ~/.condarc \
    $CARGO_HOME/config.toml $CARGO_HOME/config $XDG_CONFIG_HOME/go/env ~/.m2/settings.xml ~/.m2/toolchains.xml \
    $GRADLE_USER_HOME/gradle.properties ~/.gemrc ~/.bundle/config ~/.tool-versions ~/.editorconfig \
    $XDG_CONFIG_HOME/mise/config.toml";

/// The places that hold credentials. They stay closed even inside an open folder, as when the home folder is
/// the workspace.
const CREDENTIAL_STORES: &str = "
    ~/.ssh ~/.gnupg ~/.netrc ~/.git-credentials ~/.password-store ~/.vault-token ~/.pgpass ~/.my.cnf ~/.Xauthority
    ~/.aws ~/.azure ~/.kube ~/.oci ~/.boto ~/.s3cfg ~/.docker ~/.terraform.d/credentials.tfrc.json
    ~/.pypirc ~/.gem/credentials ~/.m2/settings-security.xml ~/.kaggle ~/.fly ~/.env
    $CARGO_HOME/credentials $CARGO_HOME/credentials.toml $XDG_CACHE_HOME/huggingface/token
    $XDG_CACHE_HOME/huggingface/stored_tokens $XDG_CONFIG_HOME/gcloud $XDG_CONFIG_HOME/gh $XDG_CONFIG_HOME/glab-cli
    $XDG_CONFIG_HOME/hub $XDG_CONFIG_HOME/git/credentials $XDG_CONFIG_HOME/doctl $XDG_CONFIG_HOME/rclone
    $XDG_CONFIG_HOME/op $XDG_CONFIG_HOME/sops $XDG_CONFIG_HOME/containers/auth.json $XDG_CONFIG_HOME/github-copilot
    $XDG_DATA_HOME/keyrings $XDG_DATA_HOME/kwalletd $XDG_DATA_HOME/opencode/auth.json
    ~/Library/Keychains ~/Library/Cookies ~/Library/Mail ~/Library/Messages ~/Library/Safari
    ~/.codex/auth.json ~/.claude/.credentials.json ~/.gemini/oauth_creds.json ~/.hakase
    ~/.mozilla ~/.thunderbird $XDG_CONFIG_HOME/google-chrome $XDG_CONFIG_HOME/chromium $XDG_CONFIG_HOME/BraveSoftware
    $XDG_CACHE_HOME/mozilla $XDG_CACHE_HOME/thunderbird $XDG_CACHE_HOME/google-chrome $XDG_CACHE_HOME/chromium
    $XDG_CACHE_HOME/BraveSoftware $XDG_CACHE_HOME/microsoft-edge $XDG_CACHE_HOME/thumbnails $XDG_CACHE_HOME/evolution
    $XDG_CACHE_HOME/tracker3 $XDG_CACHE_HOME/git/credential $XDG_CACHE_HOME/cliphist $XDG_CACHE_HOME/gh
    ~/.history ~/.bash_history ~/.zsh_history ~/.zhistory ~/.sh_history ~/.python_history ~/.node_repl_history
    ~/.psql_history ~/.mysql_history ~/.sqlite_history $XDG_DATA_HOME/fish/fish_history $XDG_DATA_HOME/atuin $HISTFILE
    $AWS_SHARED_CREDENTIALS_FILE $GOOGLE_APPLICATION_CREDENTIALS $KUBECONFIG $GNUPGHOME /etc/shadow /etc/shadow-
    /etc/gshadow /etc/gshadow- /etc/ssh /etc/ssl/private /etc/letsencrypt /var/lib/docker /opt/homebrew/var /usr/local/var";

/// The default values of the variables in these lists.
const VARIABLE_DEFAULTS: &[(&str, &str)] = &[
    ("XDG_CACHE_HOME", "~/.cache"),
    ("XDG_CONFIG_HOME", "~/.config"),
    ("XDG_DATA_HOME", "~/.local/share"),
    ("CARGO_HOME", "~/.cargo"),
    ("RUSTUP_HOME", "~/.rustup"),
    ("PYENV_ROOT", "~/.pyenv"),
    ("NVM_DIR", "~/.nvm"),
    ("NPM_CONFIG_CACHE", "~/.npm"),
    ("NPM_CONFIG_USERCONFIG", "~/.npmrc"),
    ("GOPATH", "~/go"),
    ("GRADLE_USER_HOME", "~/.gradle"),
];

/// One of these folders beside a `bin` shows that their parent is an installation, and not a folder of
/// documents.
const INSTALLATION_PARTS: &[&str] =
    &["lib", "lib64", "libexec", "share", "pkg", "packages", "versions", "node_modules"];
/// These hold the files of many programs, and are never opened as a whole.
const SHARED_FOLDERS: &str = "~ ~/.local $XDG_CONFIG_HOME $XDG_DATA_HOME ~/.local/state $XDG_CACHE_HOME $CARGO_HOME \
                              $GOPATH ~/Library ~/.claude ~/.codex /tmp /var /run /mnt /srv";
/// The most entries that are examined in one folder on `PATH`.
const MAX_PROGRAMS: usize = 500;

/// The places outside the roots that commands may see on this machine. All paths have their links resolved.
pub struct KnownPaths {
    pub programs: Vec<PathBuf>,
    pub system: Vec<PathBuf>,
    pub toolchains: Vec<PathBuf>,
    /// This includes the caches that do not exist yet.
    pub caches: Vec<PathBuf>,
    /// The contents that commands see for each settings file, keyed by the path where programs look for it.
    pub settings: BTreeMap<PathBuf, Vec<u8>>,
    /// The contents that commands see for each file with credentials that lies in one of these places.
    pub stand_ins: BTreeMap<PathBuf, Vec<u8>>,
    /// The symbolic links that lead from the usual names of these places to their real locations.
    pub links: BTreeSet<Link>,
    /// The value of `core.hooksPath` in the user's global git settings, as it is written there.
    pub git_hooks: Option<String>,
}

impl KnownPaths {
    pub const NONE: Self = Self {
        programs: Vec::new(),
        system: Vec::new(),
        toolchains: Vec::new(),
        caches: Vec::new(),
        settings: BTreeMap::new(),
        stand_ins: BTreeMap::new(),
        links: BTreeSet::new(),
        git_hooks: None,
    };

    pub fn find(env: &Environment) -> Self {
        let mut places = Self::NONE;
        // This only records the links on the way to these two. Programs look for sockets in `/var/run`.
        places.resolve(env.user_home().into_iter().chain(["/var/run".into()]));
        places.programs = places.resolve_existing(expand_all(env, PROGRAMS));
        let sockets = RESOLVER_SOCKETS.iter().map(PathBuf::from);
        places.system = places.resolve_existing(expand_all(env, SYSTEM).chain(sockets));
        places.system.retain(|path| is_apart_from_home(env, path));

        places.caches = places.resolve(expand_all(env, CACHES));
        places.caches.retain(|path| is_apart_from_home(env, path) && !path.is_file());
        places.caches = outermost(places.caches);

        let (git_files, git_hooks) = git_settings(env);
        let hooks = git_hooks.as_deref().and_then(|hooks| expand(env, hooks));
        let shared: Vec<PathBuf> = expand_all(env, SHARED_FOLDERS).map(|path| links::real(&path)).collect();
        let named = expand_all(env, TOOLCHAINS).chain(installations(env, &shared)).chain(hooks);
        let mut toolchains = places.resolve_existing(named);
        toolchains.retain(|path| {
            is_apart_from_home(env, path)
                && !shared.contains(path)
                && !is_under(path, &places.programs)
                && !is_under(path, &places.system)
        });
        places.toolchains = outermost(toolchains);
        places.git_hooks = git_hooks;

        for folder in places.toolchains.iter().chain(&places.caches) {
            let found = stand_ins::directly_in(folder, true).into_iter();
            places.stand_ins.extend(found.map(|(path, redacted)| (path, redacted.contents)));
        }
        for file in git_files.into_iter().chain(expand_all(env, SETTINGS)) {
            places.add_settings(file);
        }
        places
    }

    /// Records what commands see of a settings file, if it exists.
    fn add_settings(&mut self, file: PathBuf) {
        let real = links::real(&file);
        let Some(contents) = real.is_file().then(|| read_no_follow(&real, 1 << 20).ok()).flatten() else {
            return;
        };
        let shown = match secret_files::redact_settings(&real) {
            Some(redacted) => {
                let shown = without_logins(&redacted);
                self.stand_ins.insert(real, shown.clone());
                shown
            }
            None => contents,
        };
        let folder = self.resolve(file.parent().map(Path::to_owned).into_iter()).pop();
        if let Some(folder) = folder
            && let Some(name) = file.file_name()
        {
            self.settings.insert(folder.join(name), shown);
        }
    }

    /// Returns the real paths, and records the links on the way to them.
    fn resolve(&mut self, named: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
        let mut real = Vec::new();
        for (path, links) in named.filter_map(|path| links::follow(&path)) {
            self.links.extend(links);
            real.push(path);
        }
        real
    }

    fn resolve_existing(&mut self, named: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
        outermost(self.resolve(named.filter(|path| path.exists())))
    }
}

/// Returns the places that hold the user's credentials.
pub fn credential_stores(env: &Environment) -> Vec<PathBuf> {
    // People set `HISTFILE` or `KUBECONFIG` to /dev/null to have none.
    expand_all(env, CREDENTIAL_STORES).filter(|path| !path.starts_with("/dev")).collect()
}

/// Returns the variables that tell programs where to keep their files, each with the folder that it names.
pub fn folder_variables(env: &Environment) -> impl Iterator<Item = (&'static str, PathBuf)> {
    let places = CACHES.split_whitespace().chain(SETTINGS.split_whitespace()).chain(GIT_SETTINGS.split(' '));
    let names = places.filter_map(|place| place.split('/').next()?.strip_prefix('$'));
    let names: BTreeSet<&str> = names.chain(["XDG_STATE_HOME", "XDG_RUNTIME_DIR"]).collect();
    let folders = names.into_iter().filter_map(|name| Some((name, PathBuf::from(env.get(name)?))));
    folders.filter(|(_, folder)| folder.is_absolute() && !folder.starts_with("/dev"))
}

/// Removes the lines with a registry's login. A registry refuses a stand-in token even where it would serve a
/// request without any.
fn without_logins(redacted: &Redacted) -> Vec<u8> {
    let text = String::from_utf8_lossy(&redacted.contents);
    let is_login = |line: &&str| ["_auth", "_password", "npmAuth"].iter().any(|name| line.contains(name));
    text.split_inclusive('\n').filter(|line| !is_login(line)).collect::<String>().into()
}

/// Returns the user's git settings files, including the files that they name, and the value of
/// `core.hooksPath`.
fn git_settings(env: &Environment) -> (Vec<PathBuf>, Option<String>) {
    let mut files = Vec::from_iter(expand_all(env, GIT_SETTINGS));
    let mut hooks = None;
    let mut next = 0;
    while let Some(file) = files.get(next).cloned() {
        let settings = Settings::read(&links::real(&file));
        for key in
            ["include.path", "includeif.path", "core.excludesfile", "core.attributesfile", "commit.template"]
        {
            for value in settings.all(key) {
                let named = links::real(&expand(env, value).unwrap_or_else(|| file.with_file_name(value)));
                if !files.contains(&named) {
                    files.push(named);
                }
            }
        }
        hooks = settings.last("core.hookspath").map(str::to_owned).or(hooks);
        next += 1;
    }
    (files, hooks)
}

/// Returns the installations that hold the programs on `PATH`, and those that variables such as `JAVA_HOME`
/// name.
fn installations(env: &Environment, shared: &[PathBuf]) -> Vec<PathBuf> {
    let has_parts = |folder: &Path| INSTALLATION_PARTS.iter().any(|part| folder.join(part).is_dir());
    let installation = |bin: &Path| {
        let is_installation = |parent: &&Path| {
            let is_hidden = parent.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
            is_apart_from_home(env, parent)
                && !shared.contains(&links::real(parent))
                && (is_hidden || has_parts(parent))
        };
        bin.parent().filter(is_installation).unwrap_or(bin).to_owned()
    };
    let system: Vec<&str> = PROGRAMS.split(' ').collect();
    let mut found = BTreeSet::new();
    // WSL puts dozens of Windows folders on `PATH`, which are slow to read and hold no programs for Linux.
    for bin in env.path().filter(|bin| !is_under(bin, &system) && !bin.starts_with("/mnt/c")) {
        found.insert(installation(&bin));
        found.extend(linked_programs(&bin).iter().filter_map(|program| program.parent().map(installation)));
    }
    for (name, value) in env.iter().filter_map(|(name, value)| Some((name.to_str()?, value))) {
        let named = std::env::split_paths(value).filter(|path| path.is_absolute());
        if ["PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH", "GEM_PATH", "PERL5LIB", "R_LIBS_USER"]
            .contains(&name)
        {
            found.extend(named);
        } else if ["HOME", "ROOT", "PREFIX", "_ENV", "_DIR", "_INSTALL"].iter().any(|end| name.ends_with(end))
        {
            found.extend(named.filter(|path| path.join("bin").is_dir() && has_parts(path)));
        }
    }
    found.into_iter().collect()
}

/// Returns the targets of the links in a folder of programs, and the interpreters that its scripts name.
fn linked_programs(bin: &Path) -> Vec<PathBuf> {
    let mut programs = Vec::new();
    for entry in fs::read_dir(bin).into_iter().flatten().flatten().take(MAX_PROGRAMS) {
        let Some((real, links)) = links::follow(&entry.path()) else { continue };
        let start = read_no_follow(&real, 256).unwrap_or_default();
        let interpreter = str::from_utf8(start.split(|&byte| byte == b'\n').next().unwrap_or_default())
            .ok()
            .and_then(|line| line.strip_prefix("#!")?.split_whitespace().next())
            .filter(|interpreter| interpreter.starts_with('/'));
        if let Some(path) = interpreter {
            programs.push(PathBuf::from(path));
            programs.push(links::real(Path::new(path)));
        }
        if !links.is_empty() && real.is_file() {
            programs.push(real);
        }
    }
    programs.sort();
    programs.dedup();
    programs
}

/// Sorts the paths, and removes those that lie inside another.
fn outermost(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.sort();
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
    paths
}

/// Returns whether a path can be opened without opening the whole home folder or file system.
fn is_apart_from_home(env: &Environment, path: &Path) -> bool {
    path.parent().is_some()
        && env.user_home().is_none_or(|home| !home.starts_with(path) && !links::real(&home).starts_with(path))
}

fn expand_all(env: &Environment, places: &str) -> impl Iterator<Item = PathBuf> {
    places.split_whitespace().filter_map(|place| expand(env, place))
}

/// Expands a leading `~` or `$VARIABLE`. Returns `None` for a relative path, and for a variable that has no
/// value.
fn expand(env: &Environment, place: &str) -> Option<PathBuf> {
    let (first, rest) = place.split_once('/').unwrap_or((place, ""));
    let base = match first.strip_prefix('$') {
        Some(name) => match env.get(name) {
            Some(value) => Some(PathBuf::from(value)).filter(|path| path.is_absolute())?,
            None => expand(env, VARIABLE_DEFAULTS.iter().find(|(variable, _)| *variable == name)?.1)?,
        },
        None if first == "~" => env.user_home()?,
        None if first.is_empty() => "/".into(),
        None => return None,
    };
    Some(base.join(rest).components().collect())
}
