# Makes the branch with a fleet session's changes. The checkout and its index are not touched.
#
# The folder $scratch has the changed files as they were in `before/`, and as they are in `after/`. Beside each are the
# lists of the paths that are present and absent there.
set -eu
scratch=$1 base=$2 branch=$3 subject=$4
# This remembers what the last pull has made, so that a branch which the user has changed since is never replaced.
pulled=refs/hakase-pulled/$branch

git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.sparseCheckout=false "$@"; }
GIT_DIR=$(git rev-parse --absolute-git-dir)
export GIT_DIR GIT_INDEX_FILE="$scratch/index"
if ! git var GIT_COMMITTER_IDENT >/dev/null 2>&1; then
    export GIT_AUTHOR_NAME=hakase GIT_AUTHOR_EMAIL=hakase@localhost
    export GIT_COMMITTER_NAME=hakase GIT_COMMITTER_EMAIL=hakase@localhost
fi

if [ -n "$base" ] && ! git cat-file -e "$base^{commit}" 2>/dev/null; then
    echo "this repository lacks the commit $base, from which the session began; fetch it, or use --into FOLDER"
    exit 1
elif git show-ref --quiet --verify "refs/heads/$branch" &&
    [ "$(git rev-parse "refs/heads/$branch")" != "$(git rev-parse --quiet --verify "$pulled")" ]; then
    echo "the branch $branch has commits that no pull has made; rename it"
    exit 1
fi

# Prints the tree of the index, once that has the files of one side.
tree_with() (
    cd "$scratch/$1"
    git --work-tree=. update-index -z --force-remove --stdin <"../$1.absent" >/dev/null
    git --work-tree=. update-index -z --add --replace --stdin <"../$1.present" >/dev/null 2>"$scratch/errors" ||
        { cat "$scratch/errors" >&2; exit 1; }
    git write-tree
)

git read-tree "${base:---empty}"
committed=$(git write-tree)
before=$(tree_with before)
if [ "$before" != "$committed" ]; then
    base=$(git commit-tree "$before" ${base:+-p "$base"} -m "Uncommitted changes from which the session began")
fi
after=$(tree_with after)
commit=$(git commit-tree "$after" ${base:+-p "$base"} -m "$subject")
git branch --quiet --force "$branch" "$commit"
git update-ref "$pulled" "$commit"
