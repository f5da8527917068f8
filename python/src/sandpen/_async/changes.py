from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from pathlib import PurePath

from .. import errors
from .. import models as m
from .._changes.apply import apply
from .._changes.capacity import MAX_BASE_FILES
from .._changes.merge import require_valid
from .._changes.records import Place
from .._changes.remote import Remote
from .._changes.store import plan_entry
from .._changes.sync import sync
from .._changes.types import Conflicts, Merged
from .._changes.undo import undo
from .._changes.upload import BaseUpload, prepare_base
from .._local import LocalPath, OnProgress
from .._upload import Uploaded
from .concurrency import blocking
from .copying import counted
from .files import AsyncFiles
from .routes import AsyncChangesRoutes
from .transport import AsyncTransport

NO_BASE = ("too_large", "invalid_request", "wrong_state", "not_found", "quota_exceeded")


class AsyncChanges(AsyncChangesRoutes):
    """What a box has changed in its copy of a folder or a repo, and the ways to bring the two together again."""

    def __init__(self, transport: AsyncTransport, base: str, place: Place) -> None:
        super().__init__(transport, base)
        self._place = place
        self._files = AsyncFiles(transport, base)

    async def upload(
        self,
        local: LocalPath,
        *,
        exclude: Sequence[str] = (),
        include: Sequence[str] = (),
        on_progress: OnProgress | None = None,
    ) -> Uploaded:
        """Copy a folder's contents into the box's working folder, and count changes from there.

        Credentials stay here, as with `files.upload`. A worktree, a submodule or a repo's subfolder becomes a repo.

        Args:
            exclude: Globs, as in .gitignore, for files and folders to leave out. It wins over `include`.
            include: Globs for credential files to send although they would be left out.
            on_progress: Is given the bytes so far, and their total if that is known.

        Example:
            await box.changes.upload(".", exclude=["node_modules"])
        """
        with closing(ExitStack()) as cleanup:
            prepared = await blocking(lambda: prepare_base(local, exclude, include, cleanup))
            if prepared is None:
                return await self._files.upload(local, on_progress=on_progress)
            notes = await self._send(prepared, on_progress)
            return replace(prepared.result, notes=prepared.result.notes + notes)

    async def apply(
        self,
        *,
        to: LocalPath | None = None,
        paths: Sequence[str | PurePath] | None = None,
        changes: m.Changes | None = None,
        conflicts: Conflicts | None = None,
    ) -> Merged:
        """Merge the box's changes into the folder, and keep the edits that were made there meanwhile.

        A conflict raises `WrongStateError`, and nothing is written. Commits arrive as branches below `sandpen/`.

        Args:
            to: The folder to write in. By default it is the one that was uploaded.
            paths: Only these files and folders, from the top of the folder, and no commit. An empty list applies none.
            changes: The list that was reviewed. Exactly these changes are applied, or none.
            conflicts: Settles conflicts: with git's conflict markers, or in favour of one side.

        Example:
            reviewed = await box.changes.list()
            merged = await box.changes.apply(changes=reviewed)
            print([item.path for item in merged.items])
        """
        listed = [paths] if isinstance(paths, str | PurePath) else paths
        chosen = None if listed is None else [os.fspath(path) for path in listed]
        return await self._merge(conflicts, lambda remote: apply(remote, to, chosen, changes, conflicts))

    async def undo(self, *, to: LocalPath | None = None, conflicts: Conflicts | None = None) -> Merged:
        """Take back this box's latest apply on this machine, and keep edits that were made since. The box may be gone.

        Args:
            to: The folder that it was applied to. By default, the last one.
            conflicts: Settles conflicts: with git's conflict markers, or in favour of one side.
        """
        return await self._merge(conflicts, lambda remote: undo(remote, to, conflicts))

    async def sync(self, *, conflicts: Conflicts | None = None) -> Merged:
        """Merge the folder's later edits into the box, by the same rules as `apply`.

        Args:
            conflicts: Settles conflicts: with git's conflict markers, or in favour of one side.
        """
        return await self._merge(conflicts, lambda remote: sync(remote, conflicts))

    async def _merge(self, conflicts: Conflicts | None, work: Callable[[Remote], Merged]) -> Merged:
        require_valid(conflicts)
        remote = Remote.beside(self._transport, self._place)

        def run() -> Merged:
            with closing(remote.transport):
                return work(remote)

        try:
            return await blocking(run)
        finally:
            # A thread cannot be cancelled, so this ends it at its next request. The journal covers what is left.
            remote.transport.is_closed = True

    async def _send(self, prepared: BaseUpload, on_progress: OnProgress | None) -> list[str]:
        """Returns notes. Where no base can be recorded, as with too many files, the files still go."""

        def tar(*first: bytes) -> AsyncIterator[bytes]:
            return counted(chain(first, prepared.pack()), prepared.size + sum(map(len, first)), on_progress)

        why = f"The folder has over {MAX_BASE_FILES} files that git does not ignore."
        try:
            if prepared.file_count <= MAX_BASE_FILES:
                await self._set_base(lambda: tar(*plan_entry(prepared.plan)))
                return []
        except errors.SandpenError as error:
            if error.code not in NO_BASE:
                raise
            why = error.message
        await self._files.unpack(".", tar)
        return [f"diff and apply will not work on this box. {why}"]
