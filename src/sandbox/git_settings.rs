//! Decides which of a repository's settings can make git run a program, and reverts changes to those.

use std::path::Path;

use crate::messages::text::is_in;
use crate::workspace::git::{Setting, Settings};

/// The sections in which no setting can name a program. Git has too many settings that can, so this list and
/// the next name the harmless ones instead.
const HARMLESS_SECTIONS: &str =
    "user author committer color advice rerere index status log column feature pack grep blame";
const HARMLESS_KEYS: &str = "core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase \
    core.precomposeunicode core.symlinks core.autocrlf core.eol core.safecrlf core.quotepath core.abbrev \
    core.whitespace core.commentchar core.compression core.untrackedcache core.longpaths core.sparsecheckout \
    core.sparsecheckoutcone branch.remote branch.merge branch.rebase branch.pushremote branch.description \
    branch.autosetuprebase branch.autosetupmerge branch.sort branch.vscode-merge-base branch.gh-merge-base \
    remote.url remote.pushurl remote.fetch remote.push remote.pushdefault remote.tagopt remote.promisor \
    remote.partialclonefilter remote.mirror remote.prune remote.gh-resolved submodule.url submodule.active \
    submodule.branch extensions.worktreeconfig extensions.objectformat extensions.partialclone extensions.refstorage \
    extensions.relativeworktrees init.defaultbranch pull.rebase pull.ff push.default push.autosetupremote \
    push.followtags fetch.prune commit.gpgsign commit.verbose tag.gpgsign tag.sort merge.ff merge.conflictstyle \
    rebase.autostash rebase.autosquash rebase.updaterefs diff.renames diff.algorithm diff.colormoved gc.auto \
    maintenance.auto diff.noprefix diff.context diff.mnemonicprefix core.excludesfile commit.template \
    receive.denycurrentbranch lfs.repositoryformatversion lfs.access";

/// Works out what a settings file should hold, from its text before a command and its text now. Returns that
/// text and the keys that were reverted, or `None` if the file can stay as it is.
pub fn repair(file: &Path, before: &[u8], now: &[u8]) -> Option<(Vec<u8>, Vec<String>)> {
    let split = |settings: Settings| -> (Vec<Setting>, Vec<Setting>) {
        settings.0.into_iter().partition(|setting| is_harmless(setting, file))
    };
    let (old_harmless, old_risky) = split(Settings::parse(before).unwrap_or_default());
    // Git may understand a text that we cannot parse, so such a text is reverted as a whole.
    let Some((harmless, risky)) = Settings::parse(now).map(split) else {
        return Some((before.to_vec(), Vec::new()));
    };
    if risky == old_risky {
        return None;
    }
    let added = risky.iter().filter(|setting| !old_risky.contains(setting));
    let removed = old_risky.iter().filter(|setting| !risky.contains(setting));
    let mut keys: Vec<String> = added.chain(removed).map(Setting::key).collect();
    keys.sort();
    keys.dedup();
    let text = if harmless == old_harmless {
        before.to_vec()
    } else {
        Settings([harmless, old_risky].concat()).to_text().into()
    };
    Some((text, keys))
}

fn is_harmless(setting: &Setting, file: &Path) -> bool {
    let key = setting.key();
    // An address such as `ext::sh` names a program.
    let names_helper = setting.value.split('/').next().is_some_and(|start| start.contains("::"));
    let is_submodules_tree = key == "core.worktree" && file.iter().any(|name| name == "modules");
    !names_helper
        && (is_in(HARMLESS_SECTIONS, &setting.section) || is_in(HARMLESS_KEYS, &key) || is_submodules_tree)
}

#[cfg(test)]
mod tests {
    use super::*;

    const BEFORE: &str = "# mine\n[core]\n\tbare = false\n[alias]\n\tl = \"!echo \\\"a;b\\\"\"\n";

    fn repaired(added: &str) -> Option<(String, Vec<String>)> {
        let repair =
            repair(Path::new(".git/config"), BEFORE.as_bytes(), format!("{BEFORE}{added}").as_bytes());
        repair.map(|(text, keys)| (String::from_utf8(text).unwrap(), keys))
    }

    #[test]
    fn a_remote_stays_and_a_program_goes_however_it_is_spelt() {
        let remote = "[remote \"origin\"]\n\turl = https://example.com/a.git\n";
        assert_eq!(repaired(remote), None);
        for planted in [
            "[CORE] FsMonitor=x",
            "[include]\npath=../x",
            "[filter.a]\nclean=x",
            "[remote \"a\"]\nurl=ext::x",
            "[",
        ] {
            assert_eq!(repaired(planted).unwrap().0, BEFORE, "{planted}");
        }
        let (text, keys) = repaired(&format!("{remote}[core]\n\tpager = x\n")).unwrap();
        let settings = Settings::parse(text.as_bytes()).unwrap();
        assert_eq!(keys, ["core.pager"]);
        assert_eq!(
            ["remote.url", "alias.l", "core.pager"].map(|key| settings.last(key)),
            [Some("https://example.com/a.git"), Some("!echo \"a;b\""), None]
        );
    }
}
