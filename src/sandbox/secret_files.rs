//! Recognises the files in a project that hold secrets.

use std::path::Path;

use super::read_plainly;

const NAMES: &[&str] = &[".envrc", ".netrc", ".pgpass", ".pypirc", ".git-credentials"];
const KEY_NAMES: &[&str] = &["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"];
const KEY_ENDINGS: &[&str] = &["pem", "key", "p12", "pfx", "ppk", "jks", "keystore"];
/// With one of these words, an environment file shows the names and holds no values.
const TEMPLATES: &[&str] = &["example", "sample", "template", "dist"];
/// No private key is longer.
const MAX_KEY_BYTES: u64 = 16 * 1024;

/// For a path whose links are resolved. This may read the file.
pub fn is_secret_file(path: &Path) -> bool {
    (is_named_like_secret(path) && !path.is_dir()) || holds_key(path)
}

pub fn is_named_like_secret(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let (stem, ending) = name.rsplit_once('.').unwrap_or((&name, ""));
    let is_key = KEY_ENDINGS.contains(&ending)
        || (ending.is_empty() && KEY_NAMES.iter().any(|key| stem.starts_with(key)));
    is_key || NAMES.contains(&name.as_str()) || is_environment_file(&name)
}

pub fn is_environment_file(name: &str) -> bool {
    (name.starts_with(".env.") || name.ends_with(".env"))
        && !name.split('.').any(|word| TEMPLATES.contains(&word))
}

/// A key as `ssh-keygen` or `openssl` writes it, a cloud's service account, or npm's settings with a token.
fn holds_key(path: &Path) -> bool {
    let is_small = path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_KEY_BYTES);
    let Some(Ok(bytes)) = is_small.then(|| read_plainly(path, MAX_KEY_BYTES)) else { return false };
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let first = text.trim_start().lines().next().unwrap_or_default();
    let is_token = |line: &str| line.contains("_auth") && !line.contains("${");
    (path.ends_with(".npmrc") && text.lines().any(is_token))
        || (first.starts_with("-----BEGIN ") && first.contains("PRIVATE KEY"))
        || (first.starts_with('{') && text.contains("\"private_key\"") && text.contains("PRIVATE KEY-----"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_from_their_templates_and_public_halves() {
        for name in
            [".env", "a/.ENV", ".env.local", "prod.env", "tls.PEM", "id_rsa", "id_ed25519_work", "a.key"]
        {
            assert!(is_named_like_secret(Path::new(name)), "{name}");
        }
        for name in
            [".env.example", ".env.local.sample", "example.env", "id_rsa.pub", "env.rs", "key", "pem.md"]
        {
            assert!(!is_named_like_secret(Path::new(name)), "{name}");
        }
    }
}
