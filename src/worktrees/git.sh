# The steps that hakase takes with git. The first argument names one, and the others are its arguments.
# Each runs at the top of a work tree. EXCLUDED stands for the pathspecs of the files that no commit may take.

set -eu

git() {
    command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.splitIndex=false "$@"
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

commit_tree() {
    git -c user.useConfigOnly=true commit-tree "$@" 2>/dev/null ||
        git -c user.name=hakase -c user.email=hakase@localhost commit-tree "$@"
}

# tree_of_files EXCLUDED...: stores the files as they are on disk, and prints their tree. The real index stays as it is.
# Unlike `git add --all`, this leaves a nested repository out, whose files a commit would only seem to hold.
tree_of_files() (
    index=$(git rev-parse --git-path index)
    if [ -e "$index" ]; then cp -p "$index" "$scratch/index"; fi
    export GIT_INDEX_FILE="$scratch/index"
    # People have git overlook their local edits with these two marks. A sparse checkout uses the second for absent files.
    git ls-files -v | sed -n 's/^[a-z] //p' | git update-index --no-assume-unchanged --stdin
    if [ "$(git config --bool core.sparseCheckout)" != true ]; then
        git ls-files -v | sed -n 's/^S //p' | git update-index --no-skip-worktree --stdin
    fi
    git add --update -- "$@" &&
        git ls-files -z --others --exclude-standard -- "$@" >"$scratch/new" &&
        git update-index -z --add --remove --replace --stdin <"$scratch/new" &&
        git write-tree
)

# commit_of NAME: prints the commit that a name stands for, or nothing if there is none.
commit_of() {
    git rev-parse --verify --quiet "$1^{commit}" || [ $? -eq 1 ]
}

# changed_paths EXCLUDED...: prints each path that is not as it is committed, after two letters and a space.
changed_paths() {
    git --no-optional-locks status --porcelain -z --no-renames --untracked-files=normal --ignore-submodules=none -- "$@"
}

# snapshot EXCLUDED...: prints a commit that has the files as they are on disk. No branch moves.
snapshot() {
    tree=$(tree_of_files "$@")
    head=$(commit_of HEAD)
    if [ -z "$head" ]; then
        commit_tree -m 'Uncommitted files' "$tree"
    elif [ "$tree" = "$(git rev-parse "$head^{tree}")" ]; then
        echo "$head"
    else
        commit_tree -p "$head" -m 'Uncommitted changes' "$tree"
    fi
}

# add_worktree FOLDER BRANCH START: checks the branch out in an empty folder, and creates it if it is missing.
# The worktree is locked, since `git gc` in another sandbox cannot see its folder and would prune it.
add_worktree() {
    rm -f "$(git rev-parse --git-path "refs/heads/$2.lock")"
    if [ -z "$(commit_of "refs/heads/$2")" ]; then git branch --no-track "$2" "$3"; fi
    git worktree add --quiet --lock --reason 'hakase uses it' "$1" "$2"
}

# forget_worktree FOLDER: removes git's entry for a checkout that is gone, if there is one.
forget_worktree() {
    git worktree remove --force --force "$1" 2>/dev/null || true
}

# delete_branch BRANCH
delete_branch() {
    git update-ref -d "refs/heads/$1"
}

# clear_locks BRANCH: removes the locks that a killed git has left in this worktree.
clear_locks() {
    for name in index HEAD ORIG_HEAD "refs/heads/$1"; do
        rm -f "$(git rev-parse --git-path "$name.lock")"
    done
}

is_in_mid_operation() {
    git ls-files --unmerged
    for name in rebase-merge rebase-apply; do
        if [ -e "$(git rev-parse --git-path "$name")" ]; then echo yes; fi
    done
}

# commit_files BRANCH MESSAGE EXCLUDED...: makes the branch hold the files as they are on disk, and prints its tip.
# If the agent has switched to another branch, that one stays as it is, and its commits are taken in.
commit_files() {
    reference=refs/heads/$1 message=$2
    shift 2
    tree=$(tree_of_files "$@")
    parents=$(git merge-base --independent $(commit_of "$reference") $(commit_of HEAD) $(commit_of MERGE_HEAD))
    set -- $parents
    tip=$1
    if [ $# -gt 1 ] || [ "$tree" != "$(git rev-parse "$tip^{tree}")" ]; then
        tip=$(commit_tree $(printf -- '-p %s ' $parents) -m "$message" "$tree")
    fi
    if [ "$tip" != "$(commit_of "$reference")" ]; then git update-ref -m hakase "$reference" "$tip"; fi
    if [ "$(git symbolic-ref --quiet HEAD)" = "$reference" ]; then
        [ -z "$(commit_of MERGE_HEAD)" ] && git diff-index --cached --quiet HEAD || git reset --quiet
    fi
    echo "$tip"
}

# has_commits_on_no_branch: git deletes a worktree's submodules with it, so a commit in one must be on its remote.
has_commits_on_no_branch() {
    git rev-list --max-count=1 HEAD --not --branches
    if [ -e "$(git rev-parse --git-path modules)" ]; then
        git submodule --quiet foreach --recursive 'git rev-list --max-count=1 --all HEAD --not --remotes --tags'
    fi
}

untracked_paths() {
    git ls-files -z --others --directory
}

submodules() {
    git ls-files --stage -z | tr '\0' '\n' | sed -n 's/^160000 [^ ]* [0-3].//p'
}

# copy_missing FOLDER PATH...: copies these files to another checkout, unless it has them.
copy_missing() {
    folder=$1
    shift
    for path in "$@"; do
        if [ -f "$path" ] && [ ! -e "$folder/$path" ]; then
            mkdir -p "$(dirname "$folder/$path")"
            cp -p "./$path" "$folder/$path"
        fi
    done
}

# merge BASE THEIRS EXCLUDED...: merges what THEIRS has changed since BASE with the files on disk, and writes no file.
# It prints a commit of the files on disk, a commit of the result, and the files that conflict.
merge() {
    base=$1
    theirs=$(commit_tree -p "$base" -m 'The changes of a sub-agent' "$2^{tree}")
    shift 2
    tree=$(tree_of_files "$@")
    ours=$(commit_tree -p "$base" -m 'The files before a merge' "$tree")
    git merge-tree --write-tree --name-only --no-messages -z "$ours" "$theirs" >"$scratch/merged" || [ $? -eq 1 ]
    tree=$(tr '\0' '\n' <"$scratch/merged" | head -n 1)
    result=$(commit_tree -p "$ours" -m 'The files after a merge' "$tree")
    printf '%s\0%s' "$ours" "$result"
    tail -c +$((${#tree} + 1)) "$scratch/merged"
}

# differences FROM TO
differences() {
    git diff-tree -r -z --raw --no-renames "$1" "$2"
}

# contents COMMIT PATH...: prints each file as a checkout would write it, after a line with its size.
contents() {
    commit=$1
    shift
    for path in "$@"; do
        git cat-file --filters "$commit:$path" >"$scratch/file"
        wc -c <"$scratch/file"
        cat "$scratch/file"
    done
}

version() {
    git version
}

"$@"
