//! Checks which protection the sandbox and undo give in this workspace, on this machine.

use std::fs;
use std::path::Path;

use super::machine::output_within_time_limit;
use super::{Finding, Verdict, join_paths};
use crate::cli::Context;
use crate::config::Config;
use crate::messages::text::{count, size};
use crate::messages::{Grant, ProtectionGap, SessionId};
use crate::sandbox::{Author, KeeperPool, Network, PathPolicy, ProcessSpec, Sandbox, SandboxBackend};
use crate::service::UndoEstimate;

const ENABLE_SANDBOX: &str = if cfg!(target_os = "macos") {
    "Start hakase outside any other sandbox, and set sandbox.mode to \"auto\"."
} else {
    "Use Linux 5.13 or later, or install bubblewrap, and set sandbox.mode to \"auto\"."
};
const ENABLE_NAMESPACES: &str =
    "Let hakase or bwrap use user namespaces, as the manual's page on the sandbox shows.";
const USE_CREDENTIAL_HELPER: &str =
    "Take the token out of the remote's address, and let git's credential helper keep it.";
const USE_SMALLER_FOLDER: &str = "Start hakase in a folder that holds fewer files.";

/// Checks the sandbox by starting a command in it, as a run would.
pub async fn sandbox(
    context: &Context,
    config: Option<&Config>,
    workspace: &Path,
    keeper_pool: &KeeperPool,
) -> Finding {
    let Some(config) = config else {
        return Verdict::Skipped.finding("sandbox", "not checked, since the settings cannot be used");
    };
    let (backend, warning) = match SandboxBackend::choose(
        &config.turn_config,
        workspace,
        &context.env,
        keeper_pool,
        Default::default(),
    )
    .await
    {
        Ok(chosen) => chosen,
        Err(cause) => {
            return Verdict::Failed.finding("sandbox", "it cannot start, so no run can").with_remedy(cause);
        }
    };
    let trial_session = SessionId::random();
    let sandbox = Sandbox::new(backend, config, &context.env, &context.home, (&trial_session, workspace));
    let permit = sandbox.permit(&[]);
    let unconfirmed =
        context.require_confirmed(&config.turn_config, workspace).err().map(|error| error.to_string());
    // The user's home folder takes long to scan, and no run starts there until it is confirmed.
    if unconfirmed.is_none() {
        sandbox.scan_workspace(&permit, Author::User);
    }
    let spec = ProcessSpec {
        program: "sh".into(),
        args: vec!["-c".into(), ":".into()],
        folder: workspace.into(),
        ..ProcessSpec::default()
    };
    let trial_result = match sandbox.confine(spec, &permit, Network::AsSet, Vec::new()) {
        Ok(spec) => output_within_time_limit(keeper_pool.run(&spec)).await,
        Err(error) => Err(format!("cannot be started: {error}")),
    };
    let _ = fs::remove_dir_all(context.home.temp(&trial_session));

    let backend = &sandbox.backend;
    let detail = describe(&sandbox, config);
    let gap = sandbox.gaps(&permit).into_iter().next().map(|(gap, reason)| {
        let state = if permit.allows(&Grant::Despite(gap)) {
            "You have accepted that"
        } else {
            "The first command asks, since"
        };
        let remedy = match gap {
            ProtectionGap::NoSandbox => ENABLE_SANDBOX,
            ProtectionGap::UnlistedFiles => USE_SMALLER_FOLDER,
            _ if *backend == SandboxBackend::Seatbelt => USE_CREDENTIAL_HELPER,
            _ => ENABLE_NAMESPACES,
        };
        format!("{state} {reason}. {remedy}")
    });
    match (trial_result, warning.or(unconfirmed).or(gap)) {
        (Err(cause), _) => Verdict::Failed
            .finding("sandbox", format!("{backend}: no command can run: sh {cause}"))
            .with_remedy(
                "Put a shell on PATH, check that hakase's home is writable, or choose another sandbox.mode.",
            ),
        (_, Some(warning)) => Verdict::Warning.finding("sandbox", detail).with_remedy(warning),
        _ if backend.is_enforced() => Verdict::Ok.finding("sandbox", detail),
        _ => Verdict::Warning.finding("sandbox", detail).with_remedy(ENABLE_SANDBOX),
    }
}

/// Says in one line what commands can reach.
fn describe(sandbox: &Sandbox, config: &Config) -> String {
    let backend = &sandbox.backend;
    let roots = join_paths(&config.turn_config.roots.write);
    let mut facts = vec![match backend {
        SandboxBackend::Off => "tools and commands are not confined".to_owned(),
        _ if !backend.is_enforced() => {
            format!("the file tools write only in {roots}; commands are not confined")
        }
        _ if backend.has_mounts() => {
            format!("commands write only in {roots}, a private home and a private /tmp")
        }
        _ if sandbox.paths.shares_tmp() => {
            format!("commands write only in {roots}, a private home and the shared /tmp")
        }
        _ => format!("commands write only in {roots}, a private home and $TMPDIR"),
    }];
    if backend.has_mounts() {
        facts.push(format!("they see stand-ins for {}", count(sandbox.secret_file_count(), "secret file")));
    } else if backend.protects_inside_roots() {
        facts.push(format!("they cannot read {}", count(sandbox.secret_file_count(), "secret file")));
    }
    if backend.is_enforced() {
        let sockets =
            if backend.allows_own_sockets() { "services' Unix sockets" } else { "all Unix sockets" };
        facts.push(format!("your other files and {sockets} are closed"));
    }
    facts.push(format!("the network is {}", if sandbox.config.allow_network { "open" } else { "closed" }));
    format!("{backend}: {}", facts.join("; "))
}

/// Reports how many grants the workspace has, if it has any.
pub fn grants(context: &Context, workspace: &Path) -> Option<Finding> {
    let number = context.grants(workspace).len();
    let detail = format!("{} for this project; `hakase permissions` lists them", count(number, "grant"));
    (number > 0).then(|| Verdict::Ok.finding("grants", detail))
}

/// Reports how many of the workspace's files undo could restore.
pub fn undo(context: &Context, config: &Config, workspace: &Path) -> Finding {
    if config.undo.files == 0 {
        return Verdict::Warning
            .finding("undo", "off for what commands change")
            .with_remedy("Remove undo.max_files from the settings.");
    } else if context.require_confirmed(&config.turn_config, workspace).is_err() {
        return Verdict::Skipped.finding("undo", "not checked, since no run starts in this folder");
    }
    let paths = PathPolicy::of_workspace(workspace, &config.turn_config.roots, &context.home, &context.env);
    let UndoEstimate { in_git, copied, copied_bytes, without_room } = context.estimate_undo(&paths, config);
    let detail = format!(
        "can restore {} from git, and {copied} from copies ({})",
        count(in_git, "file"),
        size(copied_bytes)
    );
    if without_room.is_empty() {
        return Verdict::Ok.finding("undo", detail);
    }
    Verdict::Warning.finding("undo", format!("{detail}; it has no room for {}", paths.show_some(&without_room))).with_remedy(
        "Commands change those only with your approval. Raise undo.max_mb or undo.max_files, or free some space in hakase's home.",
    )
}
