//! The variables that keep a command from waiting for a person.

use std::ffi::OsString;

use crate::config::Environment;
use crate::messages::SandboxConfig;

/// The values that replace the user's editors, pagers and password prompts in every job, since nobody is
/// there to answer. Git and Mercurial get an editor that accepts the prepared message. They still refuse an
/// empty one.
const NO_PROMPTS: &[(&str, &str)] = &[
    ("EDITOR", "false"),
    ("VISUAL", "false"),
    ("GIT_EDITOR", "true"),
    ("GIT_SEQUENCE_EDITOR", "true"),
    ("HGEDITOR", "true"),
    ("JJ_EDITOR", "false"),
    ("SVN_EDITOR", "false"),
    ("GH_EDITOR", "false"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    // An empty value also overrules git's `core.askPass`.
    ("GIT_ASKPASS", ""),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GCM_INTERACTIVE", "never"),
    ("SSH_ASKPASS", "false"),
    ("SUDO_ASKPASS", "/usr/bin/false"),
    // With a value, gpg's agent would ask on the user's terminal.
    ("GPG_TTY", ""),
];
/// Any other variable of the user's whose name ends like this is replaced too.
const NO_PROMPT_ENDINGS: &[(&str, &str)] = &[("_EDITOR", "false"), ("PAGER", "cat"), ("_ASKPASS", "false")];

/// These are set on top for a job with a terminal, where the agent can use an editor.
pub const TERMINAL_VARIABLES: &[(&str, &str)] = &[
    ("TERM", "xterm-256color"),
    ("EDITOR", "vi"),
    ("VISUAL", "vi"),
    ("GIT_EDITOR", "vi"),
    ("GIT_SEQUENCE_EDITOR", "vi"),
    ("HGEDITOR", "vi"),
];

/// Returns the variables that turn prompts off. If a name appears twice, the later value counts.
pub fn no_prompts(env: &Environment) -> Vec<(OsString, &'static str)> {
    let by_ending = env.iter().filter_map(|(name, _)| {
        let text = name.to_str()?;
        let (_, value) = NO_PROMPT_ENDINGS.iter().find(|(ending, _)| text.ends_with(ending))?;
        Some((name.clone(), *value))
    });
    by_ending.chain(NO_PROMPTS.iter().map(|(name, value)| (name.into(), *value))).collect()
}

pub fn is_chosen_askpass(name: &str, config: &SandboxConfig) -> bool {
    name.ends_with("_ASKPASS") && config.pass_env.iter().any(|chosen| chosen == name)
}
