//! The checks of the sandbox and of undo: what is in force in this workspace, on this machine.

use std::fs;
use std::path::Path;

use super::machine::finish;
use super::{Finding, Verdict, listed};
use crate::cli::{Context, trust};
use crate::config::Config;
use crate::messages::text::{count, size};
use crate::messages::{Grant, SessionId};
use crate::sandbox::{Author, Grants, KeeperPool, Network, PathPolicy, ProcessSpec, Sandbox, SandboxBackend};
use crate::undo::Estimate;

const GET_A_WALL: &str = "Use Linux 5.13 or later, or install bubblewrap, and set sandbox.mode to \"auto\".";
const GET_NAMESPACES: &str =
    "Let hakase or bwrap use user namespaces, as the manual's page on the sandbox shows.";

/// Starts a command in it, as a run would.
pub async fn sandbox(
    context: &Context,
    config: Option<&Config>,
    workspace: &Path,
    keeper_pool: &KeeperPool,
) -> Finding {
    let Some(config) = config else {
        return Verdict::Skipped.of("sandbox", "not checked, since the settings cannot be used");
    };
    let (backend, warning) = match SandboxBackend::choose(&config.terms, workspace, &context.env, keeper_pool)
        .await
    {
        Ok(chosen) => chosen,
        Err(cause) => return Verdict::Failed.of("sandbox", "it cannot start, so no run can").remedy(cause),
    };
    let trial = SessionId::random();
    let sandbox = Sandbox::new(backend, config, &context.env, &context.home, (&trial, workspace));
    let (permit, objection) = (sandbox.permit(&[]), trust::objection(context, &config.terms, workspace));
    // A home folder takes long to walk, and no run starts there until it is confirmed.
    if objection.is_none() {
        sandbox.survey(&permit, Author::User);
    }
    let job = ProcessSpec {
        program: "sh".into(),
        args: vec!["-c".into(), ":".into()],
        folder: workspace.into(),
        ..ProcessSpec::default()
    };
    let tried = match sandbox.confine(job, &permit, Network::AsSet, Vec::new()) {
        Ok(job) => finish(keeper_pool.run(&job)).await,
        Err(error) => Err(format!("cannot be started: {error}")),
    };
    let _ = fs::remove_dir_all(context.home.temp(&trial));

    let (backend, detail) = (&sandbox.backend, describe(&sandbox, config));
    let gap = sandbox.gaps(&permit).into_iter().next().map(|(gap, reason)| {
        let state = if permit.allows(&Grant::Despite(gap)) {
            "You have accepted that"
        } else {
            "The first command asks, since"
        };
        format!("{state} {reason}. {}", if backend.is_enforced() { GET_NAMESPACES } else { GET_A_WALL })
    });
    match (tried, warning.or(objection).or(gap)) {
        (Err(cause), _) => {
            Verdict::Failed.of("sandbox", format!("{backend}: no command can run: sh {cause}")).remedy(
                "Put a shell on PATH, check that hakase's home is writable, or choose another sandbox.mode.",
            )
        }
        (_, Some(warning)) => Verdict::Warning.of("sandbox", detail).remedy(warning),
        _ if backend.is_enforced() => Verdict::Ok.of("sandbox", detail),
        _ => Verdict::Warning.of("sandbox", detail).remedy(GET_A_WALL),
    }
}

fn describe(sandbox: &Sandbox, config: &Config) -> String {
    let (backend, roots) = (&sandbox.backend, listed(&config.terms.roots.write));
    let mut facts = vec![match backend {
        SandboxBackend::Off => "tools and commands are not confined".to_owned(),
        _ if !backend.is_enforced() => {
            format!("the file tools write only in {roots}; commands are not confined")
        }
        _ if backend.has_mounts() => {
            format!("commands write only in {roots}, a private home and a private /tmp")
        }
        _ => format!("commands write only in {roots}, a private home and the shared /tmp"),
    }];
    if backend.has_mounts() {
        facts.push(format!("they see stand-ins for {}", count(sandbox.secret_file_count(), "secret file")));
    }
    if backend.is_enforced() {
        let sockets =
            if backend.allows_own_sockets() { "services' Unix sockets" } else { "all Unix sockets" };
        facts.push(format!("your other files and {sockets} are closed"));
    }
    facts.push(format!("the network is {}", if sandbox.terms.allow_network { "open" } else { "closed" }));
    format!("{backend}: {}", facts.join("; "))
}

pub fn grants(context: &Context, workspace: &Path) -> Option<Finding> {
    let number = Grants::of(&context.home, workspace).list().len();
    let detail = format!("{} for this project; `hakase permissions` lists them", count(number, "grant"));
    (number > 0).then(|| Verdict::Ok.of("grants", detail))
}

pub fn undo(context: &Context, config: &Config, workspace: &Path) -> Finding {
    if config.undo.files == 0 {
        return Verdict::Warning
            .of("undo", "off for what commands change")
            .remedy("Remove undo.max_files from the settings.");
    } else if trust::objection(context, &config.terms, workspace).is_some() {
        return Verdict::Skipped.of("undo", "not checked, since no run starts in this folder");
    }
    let paths = PathPolicy::of_workspace(workspace, &config.terms.roots, &context.home, &context.env);
    let Estimate { in_git, copied, copied_bytes, without_room } =
        Estimate::of(&paths, &context.home, config.undo);
    let detail = format!(
        "can restore {} from git, and {copied} from copies ({})",
        count(in_git, "file"),
        size(copied_bytes)
    );
    if without_room.is_empty() {
        return Verdict::Ok.of("undo", detail);
    }
    Verdict::Warning.of("undo", format!("{detail}; it has no room for {}", paths.show_some(&without_room))).remedy(
        "Commands change those only with your approval. Raise undo.max_mb or undo.max_files, or free some space in hakase's home.",
    )
}
