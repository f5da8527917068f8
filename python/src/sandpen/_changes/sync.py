"""Merges a folder's later edits into its box."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path

from .. import models as m
from .._git import PACKING_SECONDS, Git, as_lines, lines_of
from .._local import read_file
from .capacity import require_room_for_ignored, require_room_in_base, require_room_in_plan
from .journal import History
from .merge import Sides, Target, conflict_hint, items_of, plan_merge, require_no_conflicts, rules_for
from .origin import find_origin
from .paths import cover_of, fault_of
from .perform import finish_pending, revise
from .records import Edit, File, Origin, Revision, Version, files_after, kept, origin_of, version_of
from .remote import Remote, batches_of
from .store import Store
from .survey import Survey, prepare_again, survey
from .tree import Tree
from .types import Conflicts, Merged, Problem

FOLLOW_HEAD = """pack=$1 commit=$2 ref=$3
trap 'rm -f "$pack"' EXIT
command -v git >/dev/null || exit 0
for state in MERGE_HEAD rebase-merge rebase-apply; do [ ! -e ".git/$state" ] || exit 1; done
git index-pack --stdin <"$pack" >/dev/null
git update-ref --no-deref -m 'sandpen sync' "$ref" "$commit"
[ "$ref" = HEAD ] || git symbolic-ref HEAD "$ref"
git reset --quiet
git update-index --skip-worktree -z --stdin"""
"""Moves the box's HEAD and index, and no file. It gives up in a merge or a rebase. Stdin names what stayed here."""
NO_SHELL = 127


def _survey_again(base: m.Base, origin: Origin) -> Survey:
    if origin.file:
        return Survey([origin.file], base.ignored, base.left_out, base.rules)
    now = survey(Path(origin.folder), prepare_again(origin))
    # What stayed here once always does. Else the box could fetch a credential, by an applied edit of .gitignore.
    return replace(now, left_out=list(dict.fromkeys(base.left_out + now.left_out)))


def _edits_in(folder: Path, base: m.Base, now: Survey) -> list[Edit]:
    # A file of the base that git has come to ignore may hold a secret by now.
    withheld = {*now.left_out, *now.ignored}
    known = {file.path: file for file in base.files}
    paths = [
        path for path in dict.fromkeys([*known, *now.files]) if not fault_of(path) and not cover_of(withheld, path)
    ]
    edits: list[Edit] = []
    for path, after in zip(paths, Tree(folder).versions(paths), strict=True):
        old = known.get(path)
        # Windows has no executable bit, so its absence there is no edit.
        if sys.platform == "win32" and after and old and (after.mode, old.mode) == ("file", "executable"):
            after = replace(after, mode=old.mode)
        if version_of(old) != after and not (old and old.preexisting and not after):
            edits.append(Edit(path, version_of(old), after))
    return edits


def _box_as_target(remote: Remote, store: Store) -> Target:
    def versions(paths: list[str]) -> list[Version | None]:
        return [version_of(each) for batch in batches_of(paths) for each in remote.versions(batch).versions]

    def added() -> list[File]:
        return files_after(
            Edit(each.path, None, version_of(each.after)) for each in remote.changes().items if not each.before
        )

    return Target(versions, added, store.from_server(remote, "box"))


def _follow_head(remote: Remote, base: m.Base, folder: Path, head: str, left_out: list[str], pack: Path) -> str | None:
    """Sends the user's new commits, so that the box's next ones build on them. Returns why it did not, if so."""
    if remote.changes().branches:
        return "the box has commits that are not applied yet"
    commit, _, ref = head.partition(" ")
    git, theirs = Git("-C", folder, timeout=PACKING_SECONDS), base.commits or []
    known = git("rev-list", "--no-walk", "--ignore-missing", "--stdin", stdin=as_lines([commit, *theirs]))
    shared = set(lines_of(known)).intersection(theirs)
    with pack.open("wb") as file:
        wanted = as_lines([commit, *(f"^{id}" for id in shared)])
        git.run("pack-objects", "--revs", "--stdout", "--quiet", stdin=wanted, stdout=file)
    path = f"{base.path}/.git/sandpen-sync.pack"
    remote.write_file(path, lambda: read_file(pack))

    withheld, tracked = set(left_out), lines_of(git("ls-tree", "-r", "-z", "--name-only", commit), "\0")
    stayed = as_lines((name for name in tracked if cover_of(withheld, name)), "\0")
    ran = remote.exec(["sh", "-ec", FOLLOW_HEAD, "sync", path, commit, ref], cwd=base.path, stdin=stayed)
    return None if ran.exit_code in (0, NO_SHELL) else ran.stderr.strip()[-300:] or "the box is in a merge or a rebase"


def sync(remote: Remote, conflicts: Conflicts | None) -> Merged:
    base = remote.base()
    origin = find_origin(origin_of(base.origin), "Apply it to a folder here first: changes.apply(to=FOLDER)")
    folder = Path(origin.folder)
    with History(folder) as history:
        if finish_pending(remote, history, None):
            base = remote.base()
        now = _survey_again(base, origin)
        require_room_for_ignored(now)
        edits = _edits_in(folder, base, now)
        require_room_in_base(edits, lambda: base, "make a new box, with `exclude`.")
        revision = Revision(edits, ignored=now.ignored, left_out=now.left_out, rules=now.rules)
        require_room_in_plan(revision)
        store = history.begin().open_store()
        sides = Sides(
            store, _box_as_target(remote, store), store.from_server(remote, "base"), store.from_folder(folder)
        )
        # The folder's file does not descend from one that the box had before the upload, so the two conflict.
        preexisting = {file.path for file in base.files if file.preexisting}
        merging = [replace(edit, before=None) if edit.path in preexisting else edit for edit in edits]
        plan = plan_merge(merging, sides, rules_for("box", conflicts))
        require_no_conflicts(plan.conflicts, conflict_hint(conflicts))
        sides.fetch_source(files_after(plan.steps) + kept(files_after(edits)))

        checkpoint = None
        if plan.steps:
            if conflicts:
                # Settling a conflict may drop what the box wrote, and a sync has no undo.
                checkpoint = remote.checkpoint(automatic=True, note="Before a sync that settled conflicts")
            refused = remote.edit_files(lambda: store.pack({"edits": plan.steps}, files_after(plan.steps))).conflicts
            hint = "Try again, or make room in the box."
            require_no_conflicts([Problem(each.path, each.reason) for each in refused], hint)
        if edits or (set(now.ignored), now.left_out, now.rules) != (set(base.ignored), base.left_out, base.rules):
            revise(remote, store, revision)

        left_out: list[Problem] = []
        if now.head and now.head != origin.head and base.commits is not None:
            if reason := _follow_head(remote, base, folder, now.head, now.left_out, store.folder / "commits.pack"):
                left_out.append(Problem("your new commits", reason))
            else:
                revise(remote, store, Revision([], [now.head.partition(" ")[0]], origin=replace(origin, head=now.head)))
        return Merged(
            folder,
            items_of(plan.steps),
            plan.conflicted,
            left_out=left_out,
            followed=plan.followed,
            checkpoint=checkpoint.id if checkpoint else None,
            warnings=(checkpoint.warnings if checkpoint else None) or [],
        )
