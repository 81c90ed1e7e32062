"""A model's default name and version, from its files."""

from __future__ import annotations

import os
import weakref
import zlib
from typing import Any, Iterable

_named: dict[int, tuple[str, object]] = {}  # the name and signature of each live model


def stem(path: Any) -> str:
    return os.path.splitext(os.path.basename(os.path.normpath(os.fsdecode(path))))[0]


def distinct_stem(path: Any, signature: object, owner: object) -> str:
    """The stem, or `folder/stem` while a model of another signature goes by it: so many are called model.onnx.

    One of the same signature is taken for a new version, which is loaded before the old one is freed.
    """
    name, folders = stem(path), os.path.abspath(os.fsdecode(path)).split("/")[:-1]
    taken = {other for other, its_signature in _named.copy().values() if its_signature != signature}
    while name in taken and folders:
        name = f"{folders.pop()}/{name}"
    _named[id(owner)] = (name, signature)
    weakref.finalize(owner, _named.pop, id(owner), None).atexit = False
    return name


def checksum_of_files(paths: Iterable[Any]) -> int:
    """What tells one build of a model from another. 0 where there is no file to read."""
    checksum = 0
    for path in filter(os.path.isfile, paths):
        try:
            with open(path, "rb") as file:
                while chunk := file.read(1 << 20):
                    checksum = zlib.crc32(chunk, checksum)
        except OSError:
            continue
    return checksum
