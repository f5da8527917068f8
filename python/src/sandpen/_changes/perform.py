"""Plans a merge into a folder, and carries out a journal."""

from __future__ import annotations

import stat
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from .. import errors
from .._local import status_of
from .branches import move_refs
from .journal import History, Record, flush
from .merge import Plan, Sides, Target, conflict_hint, items_of, plan_merge, require_no_conflicts, rules_for
from .obstacles import find_obstacles
from .records import Edit, File, Journal, Revision, files_after, files_before, kept
from .remote import Remote
from .store import Fetch, Store, fetch_nothing
from .tree import Tree
from .types import Conflicts, Merged, Problem
from .write import remove_draft_beside, write_steps

OBSTACLE_HINT = "Move what is in the way, or apply other `paths`."
REFUSALS = (
    errors.ForbiddenError,
    errors.WrongStateError,
    errors.QuotaExceededError,
    errors.BudgetExhaustedError,
    errors.TooLargeError,
)


def plan_for_folder(
    folder: Path,
    edits: list[Edit],
    store: Store,
    conflicts: Conflicts | None,
    *,
    fetch_base: Fetch = fetch_nothing,
    fetch_source: Fetch = fetch_nothing,
    added: Callable[[], list[File]] = list,
) -> Plan:
    """Raises at a conflict. The store then has each file's bytes from before and after."""
    tree = Tree(folder)
    target = Target(tree.versions, added, store.from_folder(folder))
    plan = plan_merge(edits, Sides(store, target, fetch_base, fetch_source), rules_for("folder", conflicts))
    hint = conflict_hint(conflicts) if plan.conflicts else OBSTACLE_HINT
    require_no_conflicts(plan.conflicts + find_obstacles(tree, plan.steps), hint)
    target.fetch(files_before(plan.steps))
    fetch_source(files_after(plan.steps))

    def recorded(step: Edit) -> Edit:
        old = status_of(folder / step.path) if step.before else None
        return replace(step, old_permissions=old.st_mode & 0o777) if old and stat.S_ISREG(old.st_mode) else step

    return replace(plan, steps=[recorded(step) for step in plan.steps])


def revise(remote: Remote, store: Store, revision: Revision) -> None:
    remote.revise_base(lambda: store.pack(revision, kept(files_after(revision.edits))))


def perform(remote: Remote, history: History, record: Record, journal: Journal) -> Merged:
    """Does the rest of what a saved journal says. Each part is safe to repeat."""
    folder, store = Path(journal.folder), record.open_store()
    try:
        for _ in write_steps(folder, journal.steps[journal.done :], store):
            record.note_step()
    except (OSError, ValueError, errors.WrongStateError) as cause:
        said = cause.message if isinstance(cause, errors.WrongStateError) else f"{cause}."
        kind = errors.WrongStateError if isinstance(cause, errors.WrongStateError) else errors.FileError
        hint = "Call it again to finish it, or take it back with `undo`."
        raise kind(f"Only a part of the changes was written. {said}", hint) from cause
    branches = move_refs(folder, journal.branches)

    # Once the base has moved, a file that a power cut emptied would count as the user's own edit.
    files = [folder / path for path, version in files_after(journal.steps) if version.mode != "link"]
    flush([*files, *{(folder / step.path).parent for step in journal.steps}])
    left_out: list[Problem] = []
    try:
        if journal.revision:
            revise(remote.at(journal.box), store, journal.revision)
    except errors.NotFoundError:
        pass
    except REFUSALS as error:
        # A refusal must not block the folder for good. With the base where it was, the same changes merge again.
        left_out.append(Problem("the box's record of this", error.message))

    if journal.undoes:
        for each in [*(each for each in history.records if each.path.name == journal.undoes), record]:
            each.remove()
    else:
        record.save(replace(journal, done=len(journal.steps), is_finished=True))
    return Merged(folder, items_of(journal.steps), branches=branches, left_out=left_out)


def finish_pending(remote: Remote, history: History, conflicts: Conflicts | None) -> tuple[Journal, Merged] | None:
    """Finishes the apply or undo that a killed client left, if there is one. The folder may have been edited since."""
    record = next(iter(history.records), None)
    journal = record.read() if record else None
    if not record or not journal or journal.is_finished:
        return None

    folder, rest = Path(journal.folder), journal.steps[journal.done :]
    if rest:
        remove_draft_beside(folder, rest[0].path)
    plan = plan_for_folder(folder, rest, record.open_store(), conflicts)
    replanned = {step.path for step in plan.steps}
    made = journal.steps[: journal.done] + [step for step in rest if step.path not in replanned]
    resumed = replace(journal, steps=made + plan.steps, done=len(made))
    record.save(resumed)
    return journal, replace(perform(remote, history, record, resumed), conflicted=plan.conflicted)
