"""The file locks that tell who is alive. The kernel releases them however a process ends."""

from __future__ import annotations

import fcntl
import os
import struct

_FLOCK = struct.Struct("hhqqi4x")
_F_OFD_GETLK = 36  # `fcntl` names these from Python 3.9 on
_F_OFD_SETLK = 37
_LIVENESS_BYTE = 0
_PID_BYTE = 1


def hold(ring: int) -> None:
    """Mark a ring as having a live writer."""
    # A plain POSIX lock vanishes when any descriptor of the file is closed, so it only serves to tell the pid.
    fcntl.fcntl(ring, _F_OFD_SETLK, _request(_LIVENESS_BYTE))
    fcntl.fcntl(ring, fcntl.F_SETLK, _request(_PID_BYTE))


def is_held(ring: int) -> bool:
    kind: int = _FLOCK.unpack(fcntl.fcntl(ring, _F_OFD_GETLK, _request(_LIVENESS_BYTE)))[0]
    return kind != fcntl.F_UNLCK


def holder_pid(ring: int) -> int | None:
    """The writer's pid as the caller sees it, which for a writer in a container is not the one it knows."""
    kind, _, _, _, pid = _FLOCK.unpack(fcntl.fcntl(ring, fcntl.F_GETLK, _request(_PID_BYTE)))
    return pid if kind != fcntl.F_UNLCK and pid > 0 else None


def watch_folder(folder: int) -> bool:
    """Tell writers that an agent cleans up this folder. Fails for a moment while one of them is asking."""
    return _try_flock(folder, fcntl.LOCK_SH)


def is_watched(folder: int) -> bool:
    if not _try_flock(folder, fcntl.LOCK_EX):
        return True
    fcntl.flock(folder, fcntl.LOCK_UN)
    return False


def _try_flock(folder: int, operation: int) -> bool:
    try:
        fcntl.flock(folder, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _request(byte: int) -> bytes:
    return _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, byte, 1, 0)
