"""What a base has room for."""

from __future__ import annotations

from collections.abc import Callable

from .. import models as m
from ..errors import TooLargeError
from .records import Edit, Revision
from .store import encode_plan
from .survey import Survey

MAX_BASE_FILES = 200_000
MAX_PLAN_BYTES = 128 * 1024 * 1024
MAX_RULE_BYTES = 1024 * 1024


def require_room_in_base(edits: list[Edit], read_base: Callable[[], m.Base], other_way: str) -> None:
    """The base moves on only after the files are written, which is too late for the server to refuse.

    So this checks first that it will take these edits. It reads the base only if they make it grow.
    """
    hint = f"Name the folders of packages and builds in .gitignore, or {other_way}"
    if len(edits) > MAX_BASE_FILES:
        raise TooLargeError(f"Nothing was written: over {MAX_BASE_FILES} files have changed.", hint)
    growth = sum(not edit.before for edit in edits) - sum(not edit.after for edit in edits)
    if growth > 0 and len(read_base().files) + growth > MAX_BASE_FILES:
        raise TooLargeError(f"Nothing was written: the two copies would share over {MAX_BASE_FILES} files.", hint)


def require_room_for_ignored(survey: Survey) -> None:
    """The same check, for what a base records of the files that it does not hold."""
    if len(survey.rules.encode(errors="replace")) > MAX_RULE_BYTES:
        hint = "Shorten git's global ignore file, or those of the repo around the folder."
        raise TooLargeError("The ignore rules from outside the folder are over 1M.", hint)
    if max(len(survey.ignored), len(survey.left_out)) > MAX_BASE_FILES:
        hint = "Remove some, or keep them in folders that are ignored whole."
        raise TooLargeError(f"Over {MAX_BASE_FILES} files of the folder are ignored or left out one by one.", hint)


def require_room_in_plan(plan: Revision) -> None:
    """The same check, for the size of the plan that will move the base on. Long paths fill it with fewer files."""
    if len(encode_plan(plan)) > MAX_PLAN_BYTES:
        hint = "Name the folders of packages and builds in .gitignore."
        raise TooLargeError("Nothing was written: the list of changed and ignored files is over 128M.", hint)
