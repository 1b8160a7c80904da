//! Recognises the files that hold secrets, and makes copies in which each secret is replaced by a
//! placeholder, called a *stand-in*.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::config::secret_values::{evident_secrets, has_scattered_digits, random_parts, secret_parts};
use crate::documents::{NotText, TextFile};
use crate::workspace::{Status, read_no_follow};

/// The text with which every stand-in begins, unless it replaces a hexadecimal value.
pub const STAND_IN: &str = "StandIn0";

const ENVIRONMENT_NAMES: &[&str] = &[".flaskenv", "env.local", "env.production", "env.development"];
const KEY_NAMES: &[&str] = &["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"];
const KEY_ENDINGS: &[&str] = &["pem", "key", "p12", "pfx", "ppk", "jks", "keystore", "kdbx"];
const CREDENTIAL_NAMES: &[&str] =
    &[".netrc", "_netrc", ".pgpass", ".git-credentials", ".htpasswd", ".vault_pass"];
const SETTINGS_NAMES: &[&str] = &[
    ".envrc",
    ".npmrc",
    ".yarnrc.yml",
    ".pypirc",
    ".dev.vars",
    "auth.json",
    "local.settings.json",
    "kubeconfig",
];
const SETTINGS_ENDINGS: &[&str] = &["json", "yaml", "yml", "toml", "ini", "cfg", "conf", "properties", "xml"];
const SECRET_STEMS: &[&str] = &["secrets", ".secrets", "credentials", "client_secret"];
/// A file with one of these words in its name shows only the names of settings, and holds no real values.
const TEMPLATES: &[&str] = &["example", "sample", "template", "dist"];
/// No private key is longer than this, so a longer file is read only if its name suggests secrets.
const MAX_KEY_BYTES: u64 = 16 << 10;
const MAX_BYTES: u64 = 1 << 20;
const MAX_NEIGHBOURS: usize = 1_000;

/// The copy of a secret file that commands see.
pub struct Redacted {
    pub contents: Vec<u8>,
    /// The secrets that were replaced.
    pub values: Vec<String>,
}

/// The format of a secret file, which decides how secrets are found in it.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The file has lines of `NAME=value`. Whatever looks random counts as a secret too.
    Environment,
    /// The file has names and values in any format.
    Settings,
    /// The whole file is a secret.
    Key,
}

/// Returns whether the file holds secrets, and may read it to decide. The path must have its links resolved.
pub fn is_secret_file(path: &Path) -> bool {
    Status::at(path).is_some_and(|status| redact_file(path, &status).is_some())
}

/// Returns whether this is a hard link to a secret file in the same folder or at the top of the workspace.
pub fn is_link_to_secret(path: &Path, workspace: &Path) -> bool {
    let Some(file) =
        path.metadata().ok().filter(|file| file.is_file() && file.nlink() > 1 && file.len() <= MAX_KEY_BYTES)
    else {
        return false;
    };
    let entries = |folder| fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_NEIGHBOURS);
    let mut neighbours = path.parent().into_iter().chain([workspace]).flat_map(entries);
    neighbours.any(|entry| {
        entry.ino() == file.ino() && is_named_like_secret(&entry.path()) && is_secret_file(&entry.path())
    })
}

pub fn is_named_like_secret(path: &Path) -> bool {
    kind_by_name(path).is_some()
}

/// Returns the redacted copy of a file, or `None` if it holds no secret.
pub fn redact_file(path: &Path, status: &Status) -> Option<Redacted> {
    redact_as(kind_by_name(path), path, status)
}

/// Redacts the target of a link with a name such as `.env`, whatever the target is called. Returns the
/// target's path too.
pub fn redact_linked(link: &Path) -> Option<(PathBuf, Redacted)> {
    let kind = kind_by_name(link)?;
    let target = link.canonicalize().ok()?;
    let is_template = target.to_string_lossy().split('.').any(|word| TEMPLATES.contains(&word));
    let redacted = redact_as(Some(kind), &target, &Status::at(&target)?)?;
    (!is_template).then_some((target, redacted))
}

pub fn is_environment_file(path: &Path) -> bool {
    kind_by_name(path) == Some(Kind::Environment)
}

fn redact_as(named: Option<Kind>, path: &Path, status: &Status) -> Option<Redacted> {
    if !status.is_file() || status.size == 0 || (named.is_none() && status.size > MAX_KEY_BYTES) {
        return None;
    }
    let bytes = read_no_follow(path, MAX_BYTES).ok()?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    // A certificate is public, and a presentation may end in `.key` too.
    let is_public =
        (text.contains("-----BEGIN ") && !text.contains("PRIVATE KEY")) || bytes.starts_with(b"PK\x03");
    match named {
        Some(Kind::Key) if is_public => None,
        Some(Kind::Key) => Some(redact_whole(&text)),
        Some(kind) => redact_encoded(&bytes, kind),
        None => is_private_key(&text).then(|| redact_whole(&text)),
    }
}

/// Redacts a tool's settings file, whatever it is called. Returns `None` if it holds no secret.
pub fn redact_settings(path: &Path) -> Option<Redacted> {
    redact_encoded(&read_no_follow(path, MAX_BYTES).ok()?, Kind::Settings)
}

pub fn is_named_like_settings(path: &Path) -> bool {
    path.ends_with("config")
        || path.extension().is_some_and(|ending| SETTINGS_ENDINGS.iter().any(|each| *each == ending))
}

fn kind_by_name(path: &Path) -> Option<Kind> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let (stem, ending) = name.rsplit_once('.').unwrap_or((&name, ""));
    let is_named_secret = SECRET_STEMS.iter().any(|start| stem.starts_with(start));
    let is_dot_env = name.strip_prefix(".env").is_some_and(|rest| !rest.starts_with(char::is_alphabetic));
    let kind = if is_dot_env || name.ends_with(".env") || ENVIRONMENT_NAMES.contains(&name.as_str()) {
        Kind::Environment
    } else if SETTINGS_NAMES.contains(&name.as_str())
        || matches!(ending, "tfvars" | "tfstate")
        || (is_named_secret && (ending.is_empty() || SETTINGS_ENDINGS.contains(&ending)))
    {
        Kind::Settings
    } else if KEY_ENDINGS.contains(&ending)
        || CREDENTIAL_NAMES.contains(&name.as_str())
        || (ending.is_empty() && KEY_NAMES.iter().any(|key| stem.starts_with(key)))
    {
        Kind::Key
    } else {
        return None;
    };
    (!name.split(['.', '-', '_']).any(|word| TEMPLATES.contains(&word))).then_some(kind)
}

/// Returns whether the text is a key as `ssh-keygen` or `openssl` writes it, or the key of a cloud's service
/// account.
fn is_private_key(text: &str) -> bool {
    let text = text.trim_start();
    text.contains("PRIVATE KEY")
        && (text.starts_with("-----BEGIN ") || (text.starts_with('{') && text.contains("\"private_key\"")))
}

fn redact_whole(text: &str) -> Redacted {
    let lines = text.lines().map(str::trim).filter(|line| random_parts(line).next().is_some());
    Redacted { contents: format!("{STAND_IN}\n").into(), values: lines.map(str::to_owned).collect() }
}

/// Redacts a file and keeps its encoding. A file that is not text cannot be searched, so it is hidden as a
/// whole.
pub fn redact_encoded(bytes: &[u8], kind: Kind) -> Option<Redacted> {
    let file = match TextFile::decode(bytes) {
        // Names and secrets are ASCII. Windows-1252 has a character for every other byte, so the copy keeps them all.
        Err(NotText::Malformed { .. }) => TextFile::decode_as(bytes, Some(encoding_rs::WINDOWS_1252)),
        file => file,
    };
    let Ok(file) = file else { return Some(redact_whole("")) };
    let Redacted { contents, values } = redact(file.text(), kind)?;
    Some(Redacted { contents: file.rewrite(&String::from_utf8_lossy(&contents)).unwrap_or(contents), values })
}

fn redact(text: &str, kind: Kind) -> Option<Redacted> {
    let mut secrets = evident_secrets(text);
    secrets.extend(named_secrets(text));
    if kind == Kind::Environment {
        secrets.extend(random_parts(text).chain(stray_lines(text)).chain(password_like_values(text)));
    }
    secrets.sort_by_key(|secret| (secret.start, std::cmp::Reverse(secret.end)));

    let mut copy = String::new();
    let mut values = Vec::new();
    let mut done = 0;
    for secret in secrets {
        let Some(value) = text.get(secret.start.max(done)..secret.end).filter(|value| !value.is_empty())
        else {
            continue;
        };
        copy += text.get(done..secret.start).unwrap_or_default();
        copy += &stand_in(value);
        values.push(value.to_owned());
        done = secret.end;
    }
    copy += text.get(done..).unwrap_or_default();
    (!values.is_empty()).then(|| Redacted { contents: copy.into(), values })
}

/// Finds `name=value`, `"name": "value"` and `<name>value<`, in comments too.
fn named_secrets(text: &str) -> Vec<Range<usize>> {
    let mut secrets = Vec::new();
    for (at, separator) in text.match_indices(['=', ':', '>']) {
        let before = text.split_at(at).0;
        let after = text.split_at(at + 1).1;
        let name = before.trim_end_matches([' ', '\t', '"', '\'']);
        let name =
            name.rsplit(|c: char| !c.is_alphanumeric() && !"_-.".contains(c)).next().unwrap_or_default();
        // A colon in an address or a refspec separates no name from a value.
        if name.is_empty() || (separator == ":" && !after.starts_with([' ', '\t', '"', '\''])) {
            continue;
        }
        let unspaced = after.trim_start_matches([' ', '\t']);
        let (skipped, value) = match unspaced.chars().next() {
            Some(quote @ ('"' | '\'')) => (1, quoted(unspaced.split_at(1).1, quote)),
            Some('{' | '[' | '|' | '#') => continue,
            _ => (0, unquoted(unspaced, separator)),
        };
        let start = text.len() - unspaced.len() + skipped;
        secrets
            .extend(secret_parts(name, value).into_iter().map(|part| start + part.start..start + part.end));
    }
    secrets
}

/// Returns the text up to the closing quote, which may be on a later line.
fn quoted(text: &str, quote: char) -> &str {
    let mut ends = text.match_indices(quote).map(|(at, _)| text.split_at(at).0);
    ends.find(|value| !value.ends_with('\\')).unwrap_or_else(|| unquoted(text, "="))
}

fn unquoted<'a>(text: &'a str, separator: &str) -> &'a str {
    let line = text.lines().next().unwrap_or_default();
    let end = if separator == ">" { "<" } else { " #" };
    let value = line.split(end).next().unwrap_or_default().trim_end();
    if separator == ":" { value.trim_end_matches(',') } else { value }
}

/// Finds the values that look like passwords whatever their names: a UUID, `user:password@`, or mixed case
/// with digits or symbols.
fn password_like_values(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for (at, _) in text.match_indices('=') {
        let rest = text.split_at(at + 1).1.trim_start_matches([' ', '"', '\'']);
        let value = rest.split(|c: char| c.is_whitespace() || "\"'".contains(c)).next().unwrap_or_default();
        let start = text.len() - rest.len();
        let has = |kind: fn(char) -> bool| value.contains(kind);
        let is_uuid = value.len() == 36 && value.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
        let is_scrambled =
            has_scattered_digits(value.as_bytes()) || value.contains(['!', '#', '%', '&', '*']);
        let is_mixed = value.len() >= 8 && has(char::is_uppercase) && has(char::is_lowercase) && is_scrambled;
        let login = value
            .rsplit_once('@')
            .and_then(|(login, _)| login.split_once(':'))
            .filter(|_| !value.contains("://"));
        match login {
            Some((user, password)) => {
                found.push(start + user.len() + 1..start + user.len() + 1 + password.len())
            }
            None if is_uuid || (is_mixed && !value.contains(['/', '$', '=', '.'])) => {
                found.push(start..start + value.len())
            }
            None => {}
        }
    }
    found
}

/// Finds the lines of an environment file that are neither assignments nor comments, such as those of a
/// pasted key.
fn stray_lines(text: &str) -> Vec<Range<usize>> {
    let mut stray = Vec::new();
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        let words = line.trim_end().trim_end_matches(['"', '\'']);
        // A line of the shell, or a variable's name alone, is no secret.
        let is_one_word = !words.trim().contains([' ', '=']) && words.contains(char::is_lowercase);
        if is_one_word && words.len() >= 8 && !words.trim_start().starts_with('#') {
            stray.push(start..start + words.len());
        }
        start += line.len();
    }
    stray
}

/// Returns the placeholder for a value. It has the same alphabet and, unless the value is very short, the
/// same length, since programs check the form of a key when they start.
fn stand_in(value: &str) -> String {
    let prefix = if value.starts_with("base64:") { "base64:" } else { "" };
    let body = value.split_at(prefix.len()).1.trim_end_matches('=');
    let padding = value.split_at(prefix.len() + body.len()).1;
    let word = if body.chars().all(|c| c.is_ascii_hexdigit()) { "" } else { STAND_IN };
    format!("{prefix}{word:0<width$}{padding}", width = body.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str, kind: Kind) -> String {
        redact(text, kind).map_or(text.to_owned(), |redacted| String::from_utf8(redacted.contents).unwrap())
    }

    #[test]
    fn secrets_are_told_from_their_templates_and_public_halves() {
        for name in [
            ".env",
            "a/.ENV",
            ".env.local",
            ".env-old",
            "prod.env",
            "tls.PEM",
            "id_rsa",
            "a.key",
            "secrets.toml",
        ] {
            assert!(is_named_like_secret(Path::new(name)), "{name}");
        }
        for name in [
            ".env.example",
            ".env_sample",
            ".env.local.sample",
            "example.env",
            "id_rsa.pub",
            "env.rs",
            "secrets.rs",
        ] {
            assert!(!is_named_like_secret(Path::new(name)), "{name}");
        }
    }

    #[test]
    fn an_environment_file_keeps_all_but_its_secrets() {
        let kept = "PORT=3000\r\nAPP_NAME=\"My Shop\"\nAPI=http://localhost:8080/v1\nKEY_PATH=./k\n# note\nEMPTY_KEY=\nset -a\nDEBUG\nA=MyApp2024\nSORT_KEY=name\n";
        assert_eq!(shown(kept, Kind::Environment), kept);
        for (line, expected) in [
            ("export DB_PASS = 'two words' # old\r\n", "export DB_PASS = 'StandIn00' # old\r\n"),
            ("# TOKEN=xyz\n", "# TOKEN=StandIn0\n"),
            ("DB=app:pw@tcp(db)/app\nLOGIN=Tr0ub4dor", "DB=app:StandIn0@tcp(db)/app\nLOGIN=StandIn00"),
            ("URL=postgres://app:pw@localhost:5432/db", "URL=postgres://app:StandIn0@localhost:5432/db"),
            ("APP_KEY=base64:xyzXYZxyzXY=", "APP_KEY=base64:StandIn0000="),
            ("ID=0a1b2c3d4e5f6a7b", "ID=0000000000000000"),
            ("KEY=\"one\ntwo\\\"x\"\nA=b", "KEY=\"StandIn000\"\nA=b"),
        ] {
            assert_eq!(shown(line, Kind::Environment), expected);
        }
    }

    #[test]
    fn settings_of_any_format_lose_their_secrets() {
        for (text, expected) in [
            (
                "<server><id>a</id><password>pw</password></server>",
                "<server><id>a</id><password>StandIn0</password></server>",
            ),
            (
                r#"{"user": "a", "apiKey": "xyz", "auth": {"port": 1}}"#,
                r#"{"user": "a", "apiKey": "StandIn0", "auth": {"port": 1}}"#,
            ),
            ("npmAuthToken: xyz\nnodeLinker: pnp\n", "npmAuthToken: StandIn0\nnodeLinker: pnp\n"),
            ("//example.com/:_authToken=xyz\n", "//example.com/:_authToken=StandIn0\n"),
        ] {
            assert_eq!(shown(text, Kind::Settings), expected);
        }
    }

    #[test]
    fn no_text_hides_a_password_that_follows_it() {
        let mut random = fastrand::Rng::with_seed(3);
        let signs: Vec<char> = "aK1é =:>\"'#@/\n\\".chars().collect();
        for _ in 0..3_000 {
            let noise: String = (0..random.usize(..20)).map(|_| signs[random.usize(..signs.len())]).collect();
            assert!(
                !shown(&format!("{noise}\nDB_PASSWORD=hunter\n"), Kind::Environment).contains("hunter"),
                "{noise:?}"
            );
        }
    }
}
