"""Where rings live, and how a writer makes one."""

from __future__ import annotations

import os
import stat
import time

from edgevitals.ring import layout, locks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

SERVICE_FOLDER = "/run/edgevitals"
USER_FOLDER_PREFIX = "/dev/shm/edgevitals-"
SUFFIX = ".ring"
UNFINISHED_SUFFIX = ".new"
OPEN_UNTRUSTED = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY

_DEAD_RINGS_KEPT = 16
_DEAD_RINGS_KEPT_FOR_AGENT = 512  # an agent deletes rings itself, unless it is stuck


def default_folder() -> str:
    chosen = os.environ.get("EDGEVITALS_DIR")
    if chosen:
        return chosen
    return SERVICE_FOLDER if os.path.isdir(SERVICE_FOLDER) else f"{USER_FOLDER_PREFIX}{os.geteuid()}"


def make_folder(folder: str) -> None:
    if not folder.startswith(USER_FOLDER_PREFIX):
        os.makedirs(folder, exist_ok=True)
        return
    os.makedirs(folder, mode=0o700, exist_ok=True)
    status = os.lstat(folder)  # anyone can create this name first
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
        raise PermissionError(f"{folder} is not a folder of this user's")


def boot_id() -> str:
    """Empty where /proc is not mounted."""
    try:
        with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
            return file.read().strip()
    except OSError:
        return ""


def pid_namespace() -> int:
    try:
        return os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        return 0


def create_ring(folder: str, slots: int, writer: int, writer_id: int, attach: Callable[[int], int]) -> tuple[int, str]:
    """A locked ring: its descriptor and its path.

    `attach` gets the descriptor before any reader can see the file, and returns how many records missed having a ring.
    """
    make_folder(folder)
    discarded = _discard_dead_rings(folder)
    stem = os.path.join(os.path.abspath(folder), os.urandom(8).hex())
    process = (pid_namespace(), os.getpid(), time.time_ns() - time.monotonic_ns(), boot_id().encode())
    ring = os.open(stem + UNFINISHED_SUFFIX, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        locks.hold(ring)
        os.fchmod(ring, 0o640)
        # Touching an unreserved page of a full tmpfs is a SIGBUS.
        os.posix_fallocate(ring, 0, layout.RING_OFFSET + slots * layout.RECORD.size)
        fields = (layout.VERSION, writer, layout.TABLE_SLOTS, slots, writer_id, attach(ring), discarded, *process)
        os.pwrite(ring, layout.HEADER.pack(layout.MAGIC, *fields), 0)
        os.rename(stem + UNFINISHED_SUFFIX, stem + SUFFIX)
    except BaseException:
        os.close(ring)
        os.unlink(stem + UNFINISHED_SUFFIX)
        raise
    return ring, stem + SUFFIX


def _discard_dead_rings(folder: str) -> int:
    """Keep a crash loop from filling RAM. Returns how many rings went, with those that they had counted."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        kept = _DEAD_RINGS_KEPT_FOR_AGENT if locks.is_watched(descriptor) else _DEAD_RINGS_KEPT
        names = [name for name in os.listdir(descriptor) if name.endswith((SUFFIX, UNFINISHED_SUFFIX))]
        if len(names) <= kept:
            return 0
        dead = sorted(filter(None, (_describe_if_dead(descriptor, name) for name in names)))
        discarded = 0
        for _, name, counted in dead[:-kept]:
            try:
                os.unlink(name, dir_fd=descriptor)
            except FileNotFoundError:
                continue
            discarded += 1 + counted
        return discarded & 0xFFFFFFFF
    finally:
        os.close(descriptor)


def _describe_if_dead(folder: int, name: str) -> tuple[int, str, int] | None:
    try:
        ring = os.open(name, OPEN_UNTRUSTED, dir_fd=folder)
    except OSError:
        return None
    try:
        status = os.fstat(ring)
        if not stat.S_ISREG(status.st_mode) or status.st_uid != os.geteuid() or locks.is_held(ring):
            return None
        header = os.pread(ring, layout.HEADER.size, 0).ljust(layout.HEADER.size, b"\0")
        return status.st_mtime_ns, name, layout.HEADER.unpack(header)[7]
    finally:
        os.close(ring)
