"""Merges a box's changes into a folder."""

from __future__ import annotations

import os
import posixpath
import re
from dataclasses import replace
from pathlib import Path

from .. import models as m
from .._git import composed
from .._git_rules import outer_rules
from .._local import LocalPath
from ..errors import FileError, InvalidRequestError, NotFoundError, TooLargeError, UnsupportedError
from .branches import fetch_branches
from .capacity import require_room_in_base, require_room_in_plan
from .journal import History
from .listing import list_files
from .merge import Plan, require_no_conflicts
from .origin import find_origin, found_again, identify
from .paths import cover_of, fold
from .perform import finish_pending, perform, plan_for_folder
from .records import (
    Edit,
    File,
    Journal,
    Origin,
    RefMove,
    Revision,
    Version,
    files_after,
    files_before,
    kept,
    origin_of,
    version_of,
)
from .remote import Remote
from .store import Store
from .survey import prepare_again, survey
from .tree import Tree
from .types import Conflicts, Merged, Problem

MAX_CHANGED_BYTES = 4 << 30
SYNC_MARKER = re.compile(rb"^<{7} box\r?$", re.MULTILINE)


def _choose(items: list[m.Change], paths: list[str]) -> list[m.Change]:
    """The changes at or below these paths, which start at the top of the folder. An empty list chooses none."""
    if "" in paths:
        raise InvalidRequestError("A path is empty.", "To apply everything, give none.")
    chosen: set[str] = set()
    for path in paths:
        name = posixpath.normpath(f"./{composed(path.replace(os.sep, '/'))}")
        found = {item.path for item in items if name == "." or f"{composed(item.path)}/".startswith(f"{name}/")}
        if not found:
            hint = "Give paths from the top of the folder, as `changes.list()` shows them."
            raise NotFoundError(f"The box has no change at {path}.", hint)
        chosen |= found
    return [item for item in items if item.path in chosen]


def _edits_of(items: list[m.Change], settled: Revision | None) -> list[Edit]:
    """The list is from before an earlier apply was finished, and so from before that moved the base by `settled`."""
    moved = {edit.path: edit.after for edit in settled.edits} if settled else {}
    edits = [Edit(item.path, moved.get(item.path, version_of(item.before)), version_of(item.after)) for item in items]
    return [edit for edit in edits if edit.before != edit.after]


def _find_ignored(folder: Path, paths: list[str]) -> list[str]:
    """The user may have had git ignore a file since the upload, or made an ignored one under a name the box uses."""
    tree = Tree(folder)
    present = [path for path in paths if tree.entry(path) and not tree.is_folder(path)]
    listing = list_files(folder, outer_rules(folder)) if present else None
    # Without git, a file that the base lacks is still safe: it is a conflict.
    return [path for path in present if composed(path) not in listing.files] if listing else []


def _added_in(here: Origin, remote: Remote) -> list[File]:
    """The user's new files, one of which may be a renamed one. What stayed here is none: no apply may write there."""
    base, folder = remote.base(), Path(here.folder)
    origin = replace(origin_of(base.origin) or here, folder=here.folder)
    if origin.file:
        return []
    taken = {*(file.path for file in base.files), *base.left_out, *base.ignored}
    paths = [path for path in survey(folder, prepare_again(origin)).files if not cover_of(taken, path)]
    return [File(path, version) for path, version in zip(paths, Tree(folder).versions(paths), strict=True) if version]


def _credentials_at_risk(origin: Origin, edits: list[Edit]) -> list[str] | None:
    """An edit of .gitignore can make a credential file look like any other. The base must first learn which stay."""
    if origin.file or not any(posixpath.basename(fold(edit.path)) == ".gitignore" for edit in edits):
        return None
    return [each.path for each in prepare_again(origin).left_out]


def _settle_markers(plan: Plan, store: Store, conflicts: Conflicts | None) -> Plan:
    """A file that still has the markers of a sync's conflict is a conflict here too."""

    def has_markers(version: Version | None) -> bool:
        return bool(version and version.is_kept and SYNC_MARKER.search(store.read(version)))

    marked = {step.path: step for step in plan.steps if has_markers(step.after) and not has_markers(step.before)}
    if conflicts in ("markers", "box"):
        return replace(plan, conflicted=list(dict.fromkeys([*plan.conflicted, *marked])))
    # The folder can win only with a file of its own. A new one may be all that is left of a file that was renamed.
    unsettled = [path for path, step in marked.items() if not conflicts or not step.before]
    hint = 'Settle them in the box, or bring the markers here: pass conflicts="markers"'
    require_no_conflicts([Problem(path, "a sync left conflict markers in it") for path in unsettled], hint)
    return replace(plan, steps=[step for step in plan.steps if step.path not in marked])


def _plan(remote: Remote, here: Origin, edits: list[Edit], store: Store, conflicts: Conflicts | None) -> Plan:
    if sum(file.version.size for file in files_after(edits)) > MAX_CHANGED_BYTES:
        hint = "Apply some `paths` at a time, or copy large files out with `files.download`."
        raise TooLargeError("The changed files hold over 4G.", hint)
    plan = plan_for_folder(
        Path(here.folder),
        edits,
        store,
        conflicts,
        fetch_base=store.from_server(remote, "base"),
        fetch_source=store.from_server(remote, "box"),
        added=lambda: _added_in(here, remote),
    )
    return _settle_markers(plan, store, conflicts)


def _together(first: Merged | None, second: Merged) -> Merged:
    if not first:
        return second
    items = list({item.path: item for item in first.items + second.items}.values())
    branches = list(dict.fromkeys(first.branches + second.branches))
    return replace(second, items=items, branches=branches, conflicted=first.conflicted + second.conflicted)


def apply(
    remote: Remote,
    to: LocalPath | None,
    paths: list[str] | None,
    reviewed: m.Changes | None,
    conflicts: Conflicts | None,
) -> Merged:
    changes, refs = reviewed or remote.changes(), remote.refs()
    box, uploaded = replace(remote.place, id=refs[-1]), origin_of(changes.origin)
    here = find_origin(uploaded, "Say where to apply it, with `to`.") if to is None else identify(to)
    folder = Path(here.folder)
    # A cloned repo's box takes the first folder that it is applied to for its own.
    origin = found_again(uploaded or here, here)
    single_file, subfolder = (uploaded.file, uploaded.subfolder) if uploaded else (None, None)

    with History(folder) as history:
        pending, earlier = finish_pending(remote, history, conflicts) or (None, None)
        settled = pending.revision if pending and pending.box.id == box.id else None
        chosen = _edits_of(changes.items if paths is None else _choose(changes.items, paths), settled)
        ignored = set(_find_ignored(folder, [edit.path for edit in chosen if edit.path != single_file]))
        edits = [edit for edit in chosen if edit.path not in ignored]
        left_out = [Problem(each.path, each.reason) for each in changes.left_out]
        left_out += [Problem(path, "git ignores it in your folder") for path in sorted(ignored)]
        if origin:
            require_room_in_base(edits, remote.base, "apply fewer `paths`.")

        record = history.begin()
        store = record.open_store()
        plan = _plan(remote, here, edits, store, conflicts)
        if origin:
            # The base moves on with these, and moves back with those at an undo.
            store.from_server(remote, "box")(kept(files_after(edits)))
            store.from_server(remote, "base")(kept(files_before(edits)))

        known = (settled.add_commits if settled else None) or []
        branches = [branch for branch in changes.branches if paths is None and branch.commit not in known]
        moves: list[RefMove] = []
        try:
            if branches:
                moves = fetch_branches(remote, folder, branches, subfolder, refs[0], store.folder)
        except (FileError, UnsupportedError, TooLargeError) as error:
            left_out += [Problem(f"the branch {branch.name}", error.message) for branch in branches]
        if not edits and not moves:
            return _together(earlier, Merged(folder, left_out=left_out))

        commits = [branch.commit for branch in branches] if moves else []
        revision = (
            Revision(edits, commits, origin=origin, left_out=_credentials_at_risk(origin, edits)) if origin else None
        )
        if revision:
            require_room_in_plan(revision)
        journal = Journal(here.folder, box, refs, plan.steps, 0, moves, revision)
        record.save(journal)
        result = perform(remote, history, record, journal)
        result = replace(
            result, conflicted=plan.conflicted, followed=plan.followed, left_out=left_out + result.left_out
        )
        return _together(earlier, result)
