"""What dmesg, journalctl, syslog and serial terminals put in front of a kernel message.

Dates are never read, apart from ISO 8601's, so every locale's are alike: a time of day is enough to tell lines apart.
"""

from __future__ import annotations

import re
from datetime import datetime
from typing import NamedTuple

from edgevitals_agent.kernel.record import parse_record

_TIME_OF_DAY = r"(?<![\d:])(\d\d?)(?::|時|时|시 ?)(\d\d)(?::|分|분 ?)(\d\d)(?:[.,](\d{1,9}))?(?![\d:])"
_LEVEL = re.compile(r"<(\d{1,3})>|([a-z]{3,8}\d?) *: *(?:emerg|alert|crit|err|warn|warning|notice|info|debug) *: ")
_CLOCK = re.compile(rf"([^:]{{0,48}}?){_TIME_OF_DAY}(Z|[+-]\d\d:?\d\d)?(?:[^\[\]:]{{0,16}}\]:?)?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?=[T ]$)")
_STAMP = re.compile(r"\[ *(\+?) *(\d{1,10})[.,](\d{3,9})(?: *< *[\d.]+>)?\](?:\[ *[TC]\d+\])?")
_MINUTE = re.compile(r"\[[^\]:]{1,12} \d\d:\d\d\]")  # dmesg -H
_KERNEL_TAG = re.compile(r"(?:[^\s:\[]+ ){0,4}?(kernel|unknown): ?")
_PROGRAM_TAG = re.compile(r"[^\s:\[]+ (?:[^\s:\[]+\[\d+\]|sudo): (?!segfault|unhandled)")
_LOGCAT = re.compile(r"\d+ +\d+ [VDIWEF] (?: *: )?")


class SavedLine(NamedTuple):
    """A message, and whatever its prefix told. `date` is only good for comparing with another line's."""

    text: str
    injected: bool | None = None
    stamp_ns: int | None = None
    date: str = ""
    time_of_day_ns: int | None = None
    epoch_ns: int | None = None


def split_prefix(line: str) -> SavedLine | None:
    """None for a line that some other program sent to syslog."""
    record = parse_record(line.encode())
    if record:
        return SavedLine(record.text, record.injected, record.stamp_us * 1000)
    saved = SavedLine(line.strip())
    for take in (_take_level, _take_stamp, _take_clock):
        saved = take(saved)
    if (saved.time_of_day_ns, saved.stamp_ns) != (None, None) and _PROGRAM_TAG.match(saved.text):
        return None
    for take in (_take_tag, _take_level, _take_stamp):
        saved = take(saved)
    return saved


def delta_ns(line: str) -> int | None:
    """The time since the line before, where the log was saved with `dmesg -H`."""
    stamp = _STAMP.match(line)
    return _nanoseconds(stamp[2], stamp[3]) if stamp and stamp[1] else None


def _take_level(saved: SavedLine) -> SavedLine:
    level = _LEVEL.match(saved.text)
    if not level:
        return saved
    return _after(saved, level)._replace(injected=int(level[1]) > 7 if level[1] else level[2] != "kern")


def _take_stamp(saved: SavedLine) -> SavedLine:
    stamp = _STAMP.match(saved.text)
    if not stamp:
        return _after(saved, _MINUTE.match(saved.text))
    return _after(saved, stamp)._replace(stamp_ns=None if stamp[1] else _nanoseconds(stamp[2], stamp[3]))


def _take_clock(saved: SavedLine) -> SavedLine:
    clock = _CLOCK.match(saved.text) if saved.stamp_ns is None else None
    if not clock:
        return saved
    date, hours, minutes, seconds, fraction, zone = clock.groups("")
    time_of_day_ns = (int(hours) * 60 + int(minutes)) * 60 * 10**9 + _nanoseconds(seconds, fraction)
    midnight_ns = _midnight_ns(date, zone)
    epoch_ns = None if midnight_ns is None else midnight_ns + time_of_day_ns
    return _after(saved, clock)._replace(date=date, time_of_day_ns=time_of_day_ns, epoch_ns=epoch_ns)


def _take_tag(saved: SavedLine) -> SavedLine:
    tag = _KERNEL_TAG.match(saved.text)
    if not tag:
        return _after(saved, _LOGCAT.match(saved.text))
    # journald calls a line that a program wrote to /dev/kmsg "unknown".
    return _after(saved, tag)._replace(injected=tag[1] == "unknown")


def _midnight_ns(date: str, zone: str) -> int | None:
    day = _ISO_DATE.search(date)
    if not (day and zone):
        return None
    try:
        midnight = datetime.strptime(day[0] + zone, "%Y-%m-%d%z")
    except ValueError:
        return None
    return int(midnight.timestamp()) * 10**9 if 1970 <= midnight.year < 9999 else None


def _after(saved: SavedLine, prefix: re.Match[str] | None) -> SavedLine:
    return saved._replace(text=saved.text[prefix.end() :].lstrip()) if prefix else saved


def _nanoseconds(seconds: str, fraction: str) -> int:
    return int(seconds + fraction.ljust(9, "0"))
