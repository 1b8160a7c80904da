//! The kernel says only "Permission denied". This tells the model what may lie behind it.

use super::Wall;

const MAX_HINTS: usize = 2;

struct Hint {
    /// Given the wall, and whether the network is open.
    applies: fn(&Wall, bool) -> bool,
    /// In lower case, between bars.
    signs: &'static str,
    text: &'static str,
}

const HINTS: &[Hint] = &[
    Hint {
        applies: |_, has_network| !has_network,
        signs: "network is unreachable|enetunreach|could not resolve|couldn't resolve|name resolution|eai_again|\
                name or service not known|failed to connect|couldn't connect|connection refused",
        text: "The sandbox has closed the network. Only the user can open it, with sandbox.allow_network.",
    },
    Hint {
        applies: |wall, _| wall.is_enforced(),
        signs: "permission denied|read-only file system|eacces|erofs|could not read username|\
                host key verification failed|couldn't load public key|gpg failed to sign",
        text: "This may be the sandbox: commands write only to the workspace, $TMPDIR and package caches, and cannot \
               read credentials. Only the user can open more, with sandbox.workspace_roots or sandbox.read_roots, or \
               approve one system_exec with outside_sandbox.",
    },
    Hint {
        applies: |wall, _| *wall == Wall::Landlock { abi: 1 },
        signs: "cross-device link",
        text: "This kernel's Landlock lets no file move between folders. sandbox.mode \"bubblewrap\" would.",
    },
    Hint {
        applies: |wall, _| matches!(wall, Wall::Landlock { .. }),
        signs: "pty devices|pseudo-terminal|/dev/ptmx",
        text: "Landlock gives a command no terminal. sandbox.mode \"bubblewrap\" would.",
    },
    Hint {
        applies: |wall, _| matches!(wall, Wall::Landlock { abi: 6.. }),
        signs: ") - operation not permitted|failed: operation not permitted",
        text: "In the sandbox a command can signal only what it started itself. Use system_exec_kill for a job.",
    },
    Hint {
        applies: |wall, _| matches!(wall, Wall::Bubblewrap { .. }),
        signs: "unsupported file type|only add regular files",
        text: "The sandbox masks .env files. Name them in .gitignore, or the user can open one in sandbox.read_roots.",
    },
];

/// Each hint on a line of its own, to follow the output.
pub fn explain(output: &str, wall: &Wall, has_network: bool) -> String {
    let output = output.to_lowercase();
    let fits = |hint: &&Hint| {
        (hint.applies)(wall, has_network) && hint.signs.split('|').any(|sign| output.contains(sign))
    };
    HINTS.iter().filter(fits).take(MAX_HINTS).map(|hint| format!("\n[{}]", hint.text)).collect()
}
