from __future__ import annotations

import json
import os
import re
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, TypeAlias

from .. import models as m
from .._local import chunks_of
from .._tar import file_entry, in_chunks
from .records import File, Version, to_json
from .remote import Remote, batches_of
from .tree import Hasher, changed_meanwhile, read_content, verified

Fetch: TypeAlias = Callable[[list[File]], None]
"""Brings these files' contents into a store."""


def fetch_nothing(_: list[File]) -> None:
    """For contents that are all in the store already."""


def encode_plan(plan: object) -> bytes:
    return json.dumps(to_json(plan)).encode()


def plan_entry(plan: object) -> Iterator[bytes]:
    """What a tar for one of the routes of changes starts with."""
    text = encode_plan(plan)
    return file_entry("plan.json", len(text), [text])


def _one_per_hash(files: Iterable[File]) -> list[File]:
    return list({file.version.hash: file for file in files}.values())


def _as_asked(file: File) -> m.ReadBoxContentsFilesItem:
    path, version = file
    asked: m.ReadBoxContentsFilesItem = {"path": path, "mode": version.mode, "size": version.size, "hash": version.hash}
    if version.git_id:
        asked["git_id"] = version.git_id
    return asked


class Store:
    """A private folder of contents, each verified and named by its hash. All that a merge needs is here first."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def path_of(self, version: Version) -> Path:
        return self.folder / version.hash

    def read(self, version: Version) -> bytes:
        return self.path_of(version).read_bytes()

    def add(self, content: bytes, mode: Literal["file", "executable", "link"] = "file") -> Version:
        hasher = Hasher(len(content))
        hasher.update(content)
        version = hasher.version(mode)
        self._put(version, [content])
        return version

    def take_all_of(self, other: Store) -> None:
        for name in os.listdir(other.folder):
            if re.fullmatch("[0-9a-f]{64}", name):
                os.link(other.folder / name, self.folder / name)

    def from_folder(self, root: Path) -> Fetch:
        def fetch(files: list[File]) -> None:
            for file in self._missing(files):
                content = read_content(root / file.path, file.version.size, is_link=file.version.mode == "link")
                self._put(file.version, verified(content, file))

        return fetch

    def from_server(self, remote: Remote, side: Literal["box", "base"]) -> Fetch:
        def fetch(files: list[File]) -> None:
            for batch in batches_of(self._missing(files)):
                remote.transport.retry(partial(self._download, remote, side, batch))

        return fetch

    def pack(self, plan: object, files: list[File]) -> Iterator[bytes]:
        """A plan, and the contents that its edits need."""

        def pieces() -> Iterator[bytes]:
            yield from plan_entry(plan)
            for _, version in _one_per_hash(files):
                yield from file_entry(version.hash, version.size, read_content(self.path_of(version), version.size))

        return in_chunks(pieces())

    def _download(self, remote: Remote, side: Literal["box", "base"], files: Sequence[File], _retrying: bool) -> None:
        missing = {file.version.hash: file for file in files}
        with tempfile.TemporaryFile(dir=self.folder) as spool:
            spool.writelines(remote.contents(side, [_as_asked(file) for file in files]))
            spool.seek(0)
            # What a tar that is empty or cut short lacks is reported below.
            with suppress(tarfile.ReadError), tarfile.open(fileobj=spool, mode="r:") as tar:
                for info in tar:
                    if (file := missing.get(info.name)) and info.isreg() and (content := tar.extractfile(info)):
                        self._put(file.version, verified(chunks_of(content), file))
                        del missing[info.name]
        if missing:
            raise changed_meanwhile(next(iter(missing.values())).path)

    def _missing(self, files: list[File]) -> list[File]:
        return [file for file in _one_per_hash(files) if not self.path_of(file.version).exists()]

    def _put(self, version: Version, content: Iterable[bytes]) -> None:
        draft = self.folder / "draft"
        with draft.open("wb") as file:
            file.writelines(content)
        draft.replace(self.path_of(version))
