//! The kernel says only "Permission denied". This tells the model what may lie behind it.

use super::Wall;

const FILE_SIGNS: &[&str] = &[
    "permission denied",
    "read-only file system",
    "eacces",
    "erofs",
    "could not read username",
    "host key verification failed",
];
const NETWORK_SIGNS: &[&str] = &[
    "network is unreachable",
    "enetunreach",
    "could not resolve",
    "couldn't resolve",
    "name resolution",
    "name or service not known",
    "eai_again",
    "failed to connect",
    "couldn't connect",
    "connection refused",
];

pub fn explain(output: &str, wall: &Wall, has_network: bool) -> Option<&'static str> {
    let output = output.to_lowercase();
    let shows = |signs: &[&str]| signs.iter().any(|sign| output.contains(sign));
    if !has_network && shows(NETWORK_SIGNS) {
        Some("The sandbox has closed the network. Only the user can open it, with sandbox.allow_network.")
    } else if wall.is_enforced() && shows(FILE_SIGNS) {
        Some(
            "This may be the sandbox: commands write only to the workspace, $TMPDIR and package caches, and cannot \
             read credentials. Only the user can open more, with sandbox.workspace_roots or sandbox.read_roots, or \
             approve one system_exec with outside_sandbox.",
        )
    } else if *wall == (Wall::Landlock { abi: 1 }) && shows(&["cross-device link"]) {
        Some("This kernel's Landlock lets no file move between folders. sandbox.mode \"bubblewrap\" would.")
    } else if wall.is_enforced() && output.contains("kill") && shows(&["operation not permitted"]) {
        Some(
            "In the sandbox a command can signal only what it started itself. Use system_exec_kill for a job.",
        )
    } else {
        None
    }
}
