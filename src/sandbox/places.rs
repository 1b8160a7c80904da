//! Where a user's credentials, package caches and toolchains are.

use std::fs::{self, OpenOptions};
use std::path::{Path, PathBuf};

use crate::config::Environment;

/// A leading `~` or `$VARIABLE` is expanded.
const CREDENTIAL_STORES: &str = "
    ~/.ssh ~/.gnupg ~/.netrc ~/.git-credentials ~/.password-store ~/.vault-token ~/.pgpass ~/.my.cnf ~/.Xauthority
    ~/.aws ~/.azure ~/.kube ~/.oci ~/.boto ~/.s3cfg ~/.docker/config.json ~/.terraform.d/credentials.tfrc.json
    ~/.pypirc ~/.gem/credentials ~/.m2/settings-security.xml ~/.kaggle ~/.fly ~/.env
    $CARGO_HOME/credentials $CARGO_HOME/credentials.toml $XDG_CACHE_HOME/huggingface/token
    $XDG_CACHE_HOME/huggingface/stored_tokens $XDG_CONFIG_HOME/gcloud $XDG_CONFIG_HOME/gh $XDG_CONFIG_HOME/glab-cli
    $XDG_CONFIG_HOME/hub $XDG_CONFIG_HOME/git/credentials $XDG_CONFIG_HOME/doctl $XDG_CONFIG_HOME/rclone
    $XDG_CONFIG_HOME/op $XDG_CONFIG_HOME/sops $XDG_CONFIG_HOME/containers/auth.json $XDG_CONFIG_HOME/github-copilot
    $XDG_DATA_HOME/keyrings $XDG_DATA_HOME/kwalletd $XDG_DATA_HOME/opencode/auth.json ~/Library/Keychains
    ~/.codex/auth.json ~/.claude/.credentials.json ~/.gemini/oauth_creds.json ~/.hakase
    ~/.mozilla ~/.thunderbird $XDG_CONFIG_HOME/google-chrome $XDG_CONFIG_HOME/chromium $XDG_CONFIG_HOME/BraveSoftware
    ~/.history ~/.bash_history ~/.zsh_history ~/.zhistory ~/.sh_history ~/.python_history ~/.node_repl_history
    ~/.psql_history ~/.mysql_history ~/.sqlite_history $XDG_DATA_HOME/fish/fish_history $XDG_DATA_HOME/atuin $HISTFILE
    $AWS_SHARED_CREDENTIALS_FILE $GOOGLE_APPLICATION_CREDENTIALS $KUBECONFIG $GNUPGHOME /etc/shadow /etc/gshadow";

/// Each program with its caches. One that ends in `/` is a folder.
const CACHES: &[(&str, &str)] = &[
    (
        "cargo",
        "$CARGO_HOME/registry/ $CARGO_HOME/git/ $CARGO_HOME/.package-cache $CARGO_HOME/.package-cache-mutate \
         $CARGO_TARGET_DIR/",
    ),
    ("npm", "$NPM_CONFIG_CACHE/ $npm_config_cache/"),
    ("python3", "$PIP_CACHE_DIR/ $XDG_CACHE_HOME/matplotlib/ $XDG_CACHE_HOME/fontconfig/"),
    ("uv", "$UV_CACHE_DIR/"),
    ("go", "$GOCACHE/ $GOMODCACHE/ $GOPATH/pkg/sumdb/"),
    ("yarn", "$XDG_CACHE_HOME/yarn/ ~/.yarn/berry/cache/"),
    ("pnpm", "$XDG_DATA_HOME/pnpm/store/ $XDG_CACHE_HOME/pnpm/"),
    ("bun", "~/.bun/install/cache/"),
    ("deno", "$XDG_CACHE_HOME/deno/"),
    ("mvn", "~/.m2/repository/"),
    ("ccache", "$XDG_CACHE_HOME/ccache/"),
    ("sccache", "$XDG_CACHE_HOME/sccache/"),
];

const TOOLCHAINS: &str = "$CARGO_HOME $RUSTUP_HOME $PYENV_ROOT $NVM_DIR $GOPATH $JAVA_HOME $VIRTUAL_ENV $CONDA_PREFIX \
                          ~/.local/lib ~/.gitconfig";

/// What these variables mean when they are not set.
const USUAL: &[(&str, &str)] = &[
    ("XDG_CACHE_HOME", "~/.cache"),
    ("XDG_CONFIG_HOME", "~/.config"),
    ("XDG_DATA_HOME", "~/.local/share"),
    ("CARGO_HOME", "~/.cargo"),
    ("RUSTUP_HOME", "~/.rustup"),
    ("PYENV_ROOT", "~/.pyenv"),
    ("NVM_DIR", "~/.nvm"),
    ("NPM_CONFIG_CACHE", "~/.npm"),
    ("NPM_CONFIG_USERCONFIG", "~/.npmrc"),
    ("PIP_CACHE_DIR", "$XDG_CACHE_HOME/pip"),
    ("UV_CACHE_DIR", "$XDG_CACHE_HOME/uv"),
    ("GOPATH", "~/go"),
    ("GOCACHE", "$XDG_CACHE_HOME/go-build"),
    ("GOMODCACHE", "$GOPATH/pkg/mod"),
];

/// What commands may use besides the roots.
pub struct Outside {
    pub caches: Vec<PathBuf>,
    /// A command line may name these.
    pub toolchains: Vec<PathBuf>,
}

impl Outside {
    pub fn prepare(env: &Environment) -> Self {
        Self { caches: prepare_caches(env), toolchains: toolchains(env) }
    }
}

pub fn credential_stores(env: &Environment) -> Vec<PathBuf> {
    // People set `HISTFILE` or `KUBECONFIG` to /dev/null to have none.
    let stores = expand_all(env, CREDENTIAL_STORES).filter(|path| !path.starts_with("/dev"));
    stores.chain(npm_settings_with_tokens(env).map(|(path, _)| path)).collect()
}

/// The user's `.npmrc` if it holds tokens, and its text without them.
pub fn npm_settings_with_tokens(env: &Environment) -> Option<(PathBuf, String)> {
    let path = expand(env, "$NPM_CONFIG_USERCONFIG").filter(|path| path.is_file())?;
    let text = fs::read_to_string(&path).ok()?;
    let holds_token = |line: &&str| line.contains("_auth") || line.contains("_password");
    let (tokens, rest): (Vec<&str>, Vec<&str>) = text.lines().partition(holds_token);
    (!tokens.is_empty()).then(|| (path, rest.join("\n")))
}

/// The caches that exist, after making those of the installed programs: a confined program could not.
fn prepare_caches(env: &Environment) -> Vec<PathBuf> {
    let mut caches = Vec::new();
    for (program, places) in CACHES {
        let is_installed = env.programs(program).next().is_some();
        for (place, path) in places.split_whitespace().filter_map(|place| Some((place, expand(env, place)?)))
        {
            if is_installed && !path.exists() {
                let _ = if place.ends_with('/') {
                    fs::create_dir_all(&path)
                } else {
                    OpenOptions::new().append(true).create(true).open(&path).map(drop)
                };
            }
            caches.extend(path.canonicalize().ok().filter(|path| is_apart_from_home(env, path)));
        }
    }
    caches
}

fn toolchains(env: &Environment) -> Vec<PathBuf> {
    let installation = |bin: PathBuf| match bin.parent() {
        Some(parent) if is_apart_from_home(env, parent) && !parent.ends_with(".local") => parent.to_owned(),
        _ => bin,
    };
    let places = env.path().map(installation).chain(expand_all(env, TOOLCHAINS));
    places.filter_map(|path| path.canonicalize().ok()).filter(|path| is_apart_from_home(env, path)).collect()
}

fn is_apart_from_home(env: &Environment, path: &Path) -> bool {
    path.parent().is_some() && env.user_home().is_none_or(|home| !home.starts_with(path))
}

fn expand_all(env: &Environment, places: &str) -> impl Iterator<Item = PathBuf> {
    places.split_whitespace().filter_map(|place| expand(env, place))
}

fn expand(env: &Environment, place: &str) -> Option<PathBuf> {
    let (first, rest) = place.split_once('/').unwrap_or((place, ""));
    let base = match first.strip_prefix('$') {
        Some(name) => match env.get(name) {
            Some(value) => Some(PathBuf::from(value)).filter(|path| path.is_absolute())?,
            None => expand(env, USUAL.iter().find(|(usual, _)| *usual == name)?.1)?,
        },
        None if first == "~" => env.user_home()?,
        None => "/".into(),
    };
    Some(base.join(rest).components().collect())
}
