//! Tells a secret from an ordinary setting, by its name or by its value.

use std::ops::Range;

use crate::messages::text::is_in;

/// No command inherits a variable whose name starts like this, whatever it holds. The next two lists do the same
/// for endings and for whole names.
const SCRUBBED_PREFIXES: &[&str] =
    &["HAKASE_", "AWS_", "GITHUB_", "OPENAI_", "ANTHROPIC_", "GEMINI_", "OPENROUTER_"];
const SCRUBBED_SUFFIXES: &[&str] =
    &["_API_KEY", "_ACCESS_KEY", "_PRIVATE_KEY", "_SECRET_KEY", "_TOKEN", "_SECRET", "_PASSWORD"];
const SCRUBBED_NAMES: &[&str] = &[
    "API_KEY",
    "SECRET_KEY",
    "PGPASSWORD",
    "OTEL_EXPORTER_OTLP_HEADERS",
    "OTEL_EXPORTER_OTLP_TRACES_HEADERS",
];

/// One of these words in a name marks a secret.
const SECRET_WORDS: &str = "key keys pass pw pwd pat auth authorization cred creds credential credentials cookie \
                            salt pepper passphrase passcode pin bearer jwt extraheader";
/// These mark a secret even at the end of a longer word, as in `PGPASSWORD`.
const SECRET_ENDINGS: &[&str] = &["password", "passwd", "secret", "secrets", "token", "apikey", "accesskey"];
/// A name that ends in one of these words is about a secret, and is not one.
const HARMLESS_ENDINGS: &str = "path file dir host port name user username email domain type mode method provider \
    driver algorithm ttl timeout expiry expiration length size limit enabled required helper store backend sock prefix";
/// When one of these words comes before "key", as in `SORT_KEY`, the value is not a credential.
const ORDINARY_KEYS: &str = "sort partition primary foreign cache routing group queue public";
/// The tokens of well-known services begin with these.
const TOKEN_PREFIXES: &str = "sk- sk_live_ sk_test_ rk_live_ whsec_ ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- xoxb- \
                              xoxp- xapp- AKIA ASIA AIza npm_ pypi- hf_ dop_v1_ shpat_ eyJ hakase_api_";
const MIN_TOKEN_CHARS: usize = 20;
const SWITCHES: &[&str] = &["true", "false", "yes", "no", "on", "off", "null", "none", "0", "1"];

/// Returns whether a variable of this name is withheld from commands, whatever it holds.
pub fn is_secret_variable(name: &str) -> bool {
    let name = name.to_uppercase();
    SCRUBBED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || SCRUBBED_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
        || SCRUBBED_NAMES.contains(&name.as_str())
}

/// Returns the byte ranges of a variable's value that are secret.
pub fn secret_parts_of_variable(name: &str, value: &str) -> Vec<Range<usize>> {
    // These hold folders, and the names of git's settings.
    if matches!(name, "PWD" | "OLDPWD") || name.ends_with("PATH") || name.starts_with("GIT_CONFIG_KEY_") {
        return Vec::new();
    }
    let is_mixed_case = |part: &Range<usize>| {
        let text = value.get(part.clone()).unwrap_or_default();
        text.contains(char::is_uppercase) && text.contains(char::is_lowercase)
    };
    // Many harmless variables hold a hash or an id in hexadecimal.
    let mut parts = secret_parts(name, value);
    parts.extend(random_parts(value).filter(|part| is_mixed_case(part) && !value.starts_with('/')));
    parts
}

/// Returns the byte ranges of a setting's value that are secret, judging by its name and by the value's form.
pub fn secret_parts(name: &str, value: &str) -> Vec<Range<usize>> {
    let is_address = value.contains("://");
    if is_secret_name(name, value) && !is_address && !is_plainly_harmless(value) {
        return std::iter::once(0..value.len()).collect();
    }
    let name = name.to_lowercase();
    let is_secret_address = is_address && ["webhook", "dsn", "secret"].iter().any(|word| name.contains(word));
    let in_address = random_parts(value).filter(|_| is_secret_address);
    evident_secrets(value).into_iter().chain(in_address).collect()
}

/// Finds the passwords in URLs, and the tokens of well-known services, anywhere in a text.
pub fn evident_secrets(text: &str) -> Vec<Range<usize>> {
    let is_token = |word: &str| {
        word.len() >= MIN_TOKEN_CHARS
            && word.contains(|c: char| c.is_ascii_digit())
            && TOKEN_PREFIXES.split_whitespace().any(|prefix| word.starts_with(prefix))
    };
    let words = runs(text, |c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    let tokens = words.filter(|word| text.get(word.clone()).is_some_and(is_token));
    let passwords =
        text.match_indices("://").filter_map(|(at, mark)| password_in_address(text, at + mark.len()));
    tokens.chain(passwords).collect()
}

/// Finds long runs of letters and digits that no person would have chosen as a word.
pub fn random_parts(value: &str) -> impl Iterator<Item = Range<usize>> {
    runs(value, |c| c.is_ascii_alphanumeric())
        .filter(|run| run.len() >= 16 && has_scattered_digits(&value.as_bytes()[run.clone()]))
}

/// Returns whether digits and other characters alternate, as they do in `Tr0ub4dor` and do not in `MyApp2024`.
pub fn has_scattered_digits(text: &[u8]) -> bool {
    text.windows(2).filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit()).count() >= 3
}

fn is_secret_name(name: &str, value: &str) -> bool {
    let mut spaced = String::new();
    for c in name.chars() {
        if c.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(c);
    }
    let spaced = spaced.to_lowercase();
    let words: Vec<&str> =
        spaced.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).collect();
    let is_secret =
        |word: &&str| is_in(SECRET_WORDS, word) || SECRET_ENDINGS.iter().any(|end| word.ends_with(end));
    // In `SALT_ROUNDS=10` or `TOKEN_LIFETIME=30d`, the number is no secret.
    let is_amount = value.len() <= 6 && value.trim_end_matches(char::is_alphabetic).parse::<u32>().is_ok();
    let significant = if is_amount { &words[words.len().saturating_sub(1)..] } else { &words };
    let is_ordinary_key = matches!(words[..], [.., kind, "key"] if is_in(ORDINARY_KEYS, kind));
    !is_ordinary_key
        && significant.iter().any(is_secret)
        && !words.last().is_some_and(|last| is_in(HARMLESS_ENDINGS, last))
}

/// Returns whether the value is empty, a switch, a path, or a reference to another variable.
fn is_plainly_harmless(value: &str) -> bool {
    let is_path = ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start))
        && random_parts(value).next().is_none()
        && !value.contains(['+', '=']);
    value.is_empty()
        || is_path
        || value.starts_with("${")
        || value.starts_with("$(")
        || SWITCHES.iter().any(|switch| value.eq_ignore_ascii_case(switch))
}

/// Finds the password in a URL whose authority begins at `start`. A long user name with no password counts as a
/// token.
fn password_in_address(text: &str, start: usize) -> Option<Range<usize>> {
    let authority = text.get(start..)?.split(|c: char| c.is_whitespace() || "/\"'<".contains(c)).next()?;
    let (user_info, _) = authority.rsplit_once('@')?;
    let end = start + user_info.len();
    match user_info.split_once(':') {
        Some((_, password)) if password.is_empty() || password.starts_with('$') => None,
        Some((_, password)) => Some(end - password.len()..end),
        None => (user_info.len() >= MIN_TOKEN_CHARS).then_some(start..end),
    }
}

/// Returns the range of each longest run of characters for which `belongs` is true.
fn runs(text: &str, belongs: fn(char) -> bool) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at + text.get(at..)?.find(belongs)?;
        at = text.get(start..)?.find(|c| !belongs(c)).map_or(text.len(), |length| start + length);
        Some(start..at)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets(assignment: &str) -> Vec<&str> {
        let (name, value) = assignment.split_once('=').unwrap();
        let mut parts = secret_parts_of_variable(name, value);
        parts.dedup();
        parts.into_iter().map(|part| value.get(part).unwrap()).collect()
    }

    #[test]
    fn a_secret_is_known_by_its_name_or_its_value() {
        for name in
            ["STRIPE_KEY", "GH_PAT", "PASSWORD", "MYSQL_PWD", "npm_config__authToken", "TF_VAR_db_pass"]
        {
            assert_eq!(secrets(&format!("{name}=plain")), ["plain"], "{name}");
        }
        assert_eq!(secrets("DATABASE_URL=postgres://app:p@ss@db.example:5432/app"), ["p@ss"]);
        assert_eq!(secrets("CI_THING=ghp_0123456789abcdefghij"), ["ghp_0123456789abcdefghij"]);
        assert_eq!(secrets("OTHER=aB3dE5gH7jK9mN1pQ"), ["aB3dE5gH7jK9mN1pQ"]);
        assert_eq!(
            secrets("SLACK_WEBHOOK=https://example.com/T0/a1b2c3d4e5f6a7b8c9"),
            ["a1b2c3d4e5f6a7b8c9"]
        );
    }

    #[test]
    fn ordinary_variables_hold_none() {
        for assignment in [
            "TOKENIZERS_PARALLELISM=auto",
            "SSH_KEY_PATH=keys/deploy",
            "USE_AUTH=true",
            "JWT_EXPIRES_IN=30d",
            "PATH=bin:/tmp/aB3dE5gH7jK9mN1pQ",
            "OLDPWD=/srv",
            "GIT_CONFIG_KEY_0=user.name",
            "NEXTAUTH_URL=http://localhost:3000",
            "COMMIT=8481bee0d6b4e6279fdf56c29c19583bc78d067b",
            "REMOTE=ssh://git@example.com/a.git",
            "KEYBOARD_LAYOUT=de",
            "LS_COLORS=rs=0:di=01;34",
        ] {
            assert!(secrets(assignment).is_empty(), "{assignment}");
        }
    }
}
