//! What a stranger meets first: the installed binary, its help and its completions.

use std::path::Path;
use std::process::Command;

use crate::support::*;

#[test]
fn it_tells_its_version_and_gives_examples() {
    let rig = Rig::new(steps([])).unconfigured();
    assert_eq!(rig.run(&["--version"]).out, concat!("hakase ", env!("CARGO_PKG_VERSION"), "\n"));
    has(&rig.run(&["--help"]).out, &["Examples:", "Exit codes"]);
    has(&rig.run(&["cron", "add", "--help"]).out, &["Examples:\n  hakase cron add"]);
    assert_eq!(rig.home.read_dir().unwrap().count(), 0);
}

#[test]
fn bash_completes_commands_and_flags() {
    let rig = Rig::new(steps([]));
    rig.write("hakase.bash", rig.run_with(&[("SHELL", "/bin/bash")], &["completions"], 0).out);
    rig.write("try.bash", ". ./hakase.bash; COMP_WORDS=(hakase cron add --webhook-f); COMP_CWORD=3; _hakase hakase --webhook-f add; echo $COMPREPLY");
    assert_eq!(rig.shell("bash try.bash").finish(0).out, "--webhook-format\n");
    has(&rig.run(&["completions", "zsh"]).out, &["hakase-command-$line[1]"]);
    ["zsh", "Fish"].iter().for_each(|shell| has(&rig.run(&["completions", shell]).out, &["budget-tokens"]));
}

#[test]
#[ignore = "builds two release binaries, from the last commit"]
fn it_installs_from_git_and_from_its_package_and_works_elsewhere() {
    let (project, rig) = (
        Path::new(env!("CARGO_MANIFEST_DIR")),
        Rig::new(steps([load("hakase", ""), exec("echo made > file")])),
    );
    let target = Path::new(env!("CARGO_BIN_EXE_hakase")).ancestors().nth(2).unwrap();
    let cargo = |args: &[&str]| {
        assert!(
            Command::new("cargo")
                .args(args)
                .current_dir(project)
                .env("CARGO_TARGET_DIR", target)
                .status()
                .unwrap()
                .success()
        );
    };
    cargo(&["package", "--locked", "--no-verify"]);
    let name = concat!("hakase-", env!("CARGO_PKG_VERSION"));
    rig.shell(&format!("tar -xzf '{}/package/{name}.crate' -C ..", target.display())).finish(0);
    let (url, unpacked) = (format!("file://{}", project.display()), rig.root.join(name));
    for (source, root) in
        [(["--git", &url], "from-git"), (["--path", unpacked.to_str().unwrap()], "from-package")]
    {
        cargo(
            &[
                &["install", "hakase", "--locked", "--root", rig.root.join(root).to_str().unwrap()],
                &source[..],
            ]
            .concat(),
        );
    }
    std::fs::remove_dir_all(unpacked).unwrap();
    for root in ["from-git", "from-package"] {
        let printed = rig
            .shell(&format!("rm -f file; ls ../{root}/bin; ../{root}/bin/hakase run go; cat file"))
            .finish(0);
        assert_eq!(printed.out, "hakase\nDONE\nmade\n");
        has(&rig.last().results[0], &["the manual of the very version"]);
    }
}
