"""A model's default name and version, from its files."""

from __future__ import annotations

import os
import weakref
import zlib
from typing import Any, Iterable

_named: dict[int, tuple[str, str, int]] = {}  # the name, folder and build of each live model


def stem(path: Any) -> str:
    return os.path.splitext(os.path.basename(os.path.normpath(os.fsdecode(path))))[0]


def distinct_stem(path: Any, build: int, owner: object) -> str:
    """The stem, or `folder/stem` while another folder's model goes by it: so many are called model.onnx."""
    name, folder = stem(path), os.path.dirname(os.path.abspath(os.fsdecode(path)))
    known = _named.copy().values()
    taken, parts = {other for other, place, version in known if place != folder and version != build}, folder.split("/")
    while name in taken and parts:
        name = f"{parts.pop()}/{name}"
    _named[id(owner)] = (name, folder, build)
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
