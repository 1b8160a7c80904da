//! What must work in the sandbox with no settings and no approval.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::*;

fn read(path: &str) -> Answer {
    call("read_file", json!({"path": path}))
}

#[test]
#[ignore = "slow"]
fn git_cargo_npm_and_pip_work_unchanged() {
    let rustup = std::env::var("RUSTUP_HOME")
        .unwrap_or_else(|_| format!("{}/.rustup", std::env::var("HOME").unwrap()));
    for sandbox in [json!({}), json!({"namespaces": false, "landlock_abi": 4}), json!({"mode": "bubblewrap"})]
    {
        let rig = Rig::new(steps([])).configured(json!({"sandbox": sandbox}));
        rig.write("../.gitconfig", "[include]\npath = dotfiles/git\n");
        rig.write("../dotfiles/git", "[user]\nname = test\nemail = test@example.com\n");
        rig.write("../.npmrc", "init-license=0BSD\n//example.com/:_authToken=hidden-text\n");
        rig.write("part/package.json", r#"{"name": "part", "version": "1.0.0"}"#);
        let script = "set -e; git init -q .; git add .; git commit -qm first; git log --format=%an
            cargo new -q tool; (cd tool; cargo run -q --offline)
            npm init -y; npm pack ./part; npm install --offline --no-audit ./part-1.0.0.tgz; ls node_modules
            python3 -m venv env; env/bin/pip --version; cat ~/.npmrc";
        let result = rig.run_scripts(&[script], &[("RUSTUP_HOME", &rustup)]).remove(0);
        has(&result, &["test\n", "Hello, world!", "0BSD", "added 1 package", "pip "]);
        let last_note = result.lines().rfind(|line| !line.starts_with("[took "));
        assert!(!result.contains("hidden-text") && last_note == Some("[exit code 0]"), "{sandbox}: {result}");
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "/tmp is closed on macOS")]
fn tmp_and_a_pseudo_terminal_work_and_a_success_gets_no_hint() {
    for settings in sandboxes(json!({})) {
        let theirs = tempfile::Builder::new().tempfile_in("/tmp").unwrap();
        let (given, own) = (theirs.path().to_str().unwrap(), format!("{}.own", theirs.path().display()));
        let rig = Rig::outside_tmp(steps([
            exec(&format!("cp {given} {own}")),
            read(&own),
            call("patch", json!({"path": own, "old_string": "given", "new_string": "patched"})),
            exec(&format!("cat {own}; rm {own}")),
            exec("python3 -c 'import os; a, b = os.openpty(); os.write(a, b\"hi\\n\"); print(os.isatty(b), os.read(b, 2))'"),
            exec(r"printf '\033[31mexpected\033[0m permission denied'"),
        ]))
        .configured(settings.clone());
        rig.sh(&format!("echo given > {given}; chmod 644 {given}"));
        let results = rig.results();
        has(&results[1], &["given"]);
        assert_eq!(
            results[3..],
            ["patched", "True b'hi'", "expected permission denied"]
                .map(|text| format!("{text}\n[exit code 0]")),
            "{settings}"
        );
        assert_eq!(results[0].contains("/tmp is private"), settings["sandbox"]["namespaces"].is_null());
    }
}

#[test]
fn a_toolchain_in_home_runs_and_its_source_can_be_read() {
    for settings in sandboxes(json!({})) {
        let rig = Rig::new(steps([
            exec("tool && linked"),
            read("~/.tool/lib/source"),
            read("~/.local/share/other/a"),
        ]))
        .configured(settings.clone());
        rig.write("../.tool/bin/tool", "#!/bin/sh\ncat ~/.tool/lib/source");
        rig.write("../.tool/lib/source", "library ");
        rig.write("../.local/share/app/bin/real", "#!/bin/sh\necho linked");
        rig.write("../.local/share/other/a", "hidden-text");
        rig.sh("cd ..; mkdir .local/bin; chmod +x .tool/bin/tool .local/share/app/bin/real");
        symlink("../share/app/bin/real", rig.root.join(".local/bin/linked")).unwrap();
        let path = format!("{0}/.tool/bin:{0}/.local/bin:/usr/bin:/bin", rig.root.display());
        let results = rig.results_with(&[("PATH", &path)]);
        assert_eq!(results[0], "library linked\n[exit code 0]", "{settings}");
        has(&results[1], &["library"]);
        has(&results[2], &["outside the workspace"]);
    }
}

#[test]
fn what_tools_write_in_home_lasts_for_the_project_and_the_model_hears_what_is_not_real() {
    for settings in sandboxes(json!({})) {
        let rig = Rig::new(steps([])).configured(settings.clone());
        rig.write("../.cache/tool/index", "old");
        rig.write("../.bashrc", "mine");
        let scratch = "mkdir -p ~/.cache/tool ~/.unheard-of && echo new >> ~/.cache/tool/index && echo kept > ~/.unheard-of/a";
        let results = rig.run_scripts(&[scratch, "echo alias >> ~/.bashrc"], &[]);
        assert_eq!(results[0], "(no output)\n[exit code 0]", "{settings}");
        has(&results[1], &["real files are unchanged", "/.bashrc"]);
        assert_eq!(rig.read("../.cache/tool/index") + &rig.read("../.bashrc"), "oldmine");

        rig.script(steps([exec("cat ~/.unheard-of/a"), read("~/.cache/tool/index")]));
        rig.run(&["run", "another session"]);
        has(&rig.last().results.concat(), &["kept", "new"]);
    }
}

#[test]
fn a_job_and_a_command_see_each_others_changes_to_a_cache() {
    let job = "touch started; until [ -e ~/.cache/from-command ]; do sleep 0.01; done; echo job > ~/.cache/from-job";
    let rig = Rig::new(steps([
        exec("cat ~/.cache/warm; test ! -e ~/.cache/from-job"),
        call("system_exec_start", json!({"command": job})),
        exec("until [ -e started ]; do sleep 0.01; done; touch ~/.cache/from-command"),
        call("system_exec_status", json!({"process_id": 1, "wait_seconds": 30})),
        exec("cat ~/.cache/from-job"),
    ]));
    rig.write("../.cache/warm", "warm");
    let results = rig.results();
    assert_eq!([&results[0], &results[4]], ["warm\n[exit code 0]", "job\n[exit code 0]"]);
    assert_eq!(fs::read_dir(rig.root.join(".cache")).unwrap().count(), 1);
}

#[test]
fn a_sub_folder_and_a_linked_worktree_commit_with_hooks_and_read_the_rest() {
    for settings in [json!({}), json!({"sandbox": {"namespaces": false}})] {
        let mut rig = Rig::new(steps([])).configured(settings);
        rig.write("packages/cli/main", "");
        rig = rig.with_repository();
        rig.write(
            ".git/hooks/pre-commit",
            "#!/bin/sh\nmkdir -p ~/.cache/hooks && touch ~/.cache/hooks/db && echo hook-ran",
        );
        rig.sh("chmod +x .git/hooks/pre-commit; git worktree add -q ../linked -b side");
        rig.write(".env", "PASSWORD=hidden-text");
        let top = rig.work.clone();
        for folder in [top.join("packages/cli"), rig.root.join("linked/packages")] {
            let up = if folder.starts_with(&top) { "../.." } else { ".." };
            let commit = format!(
                "echo x > new && git add new && git commit -qm second; up={up}; cat $up/.env; touch $up/b"
            );
            rig.script(steps([read(&format!("{up}/a.txt")), exec(&commit)]));
            rig.work = folder;
            rig.run(&["run", "go"]);
            has(&rig.last().results.concat(), &["one", "hook-ran"]);
            assert!(!rig.last().results[1].contains("hidden-text") && !rig.work.join(up).join("b").exists());
            assert_eq!(rig.sh("git log -1 --format=%s"), "second\n");
        }
    }
}

#[test]
fn a_planted_git_file_opens_no_other_project() {
    let rig = Rig::new(steps([]));
    rig.sh("git init -q ../other; echo 'gitdir: ../other/.git' > .git");
    let result = rig.run_scripts(&["cat ../other/.git/HEAD"], &[]).remove(0);
    has(&result, &["No such file", "the sandbox closes it"]);
}
