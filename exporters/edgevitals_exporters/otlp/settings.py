"""The few OTEL_* variables that decide whether and how to export. The official exporters read the rest themselves."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Mapping
from urllib.parse import urlsplit

_LONGEST_TIMEOUT_S = 60
_HEADER = re.compile(r"\s*[\w!#$%&'*+.^`|~-]+\s*=")
_INTERVALS = {"traces": ("OTEL_BSP_SCHEDULE_DELAY", 5000), "metrics": ("OTEL_METRIC_EXPORT_INTERVAL", 60_000)}


class SettingsError(Exception):
    """One line that names the variable and the fix."""


@dataclass(frozen=True)
class Settings:
    protocol: str
    shown: str  # the endpoint, less any password or query
    timeout_s: float
    interval_s: float  # between two exports, unless there is a backlog


def for_signal(signal: str, environment: Mapping[str, str]) -> Settings | None:
    """For "traces" or "metrics"; None if that is not to be exported. Metrics go only where they are asked for."""

    def lookup(suffix: str) -> tuple[str, str]:
        names = (f"OTEL_EXPORTER_OTLP_{signal.upper()}_{suffix}", f"OTEL_EXPORTER_OTLP_{suffix}")
        return next(
            ((name, environment[name].strip()) for name in names if environment.get(name, "").strip()), ("", "")
        )

    variable, endpoint = lookup("ENDPOINT")
    is_wanted = signal == "traces" or "METRICS" in variable
    chosen = environment.get(f"OTEL_{signal.upper()}_EXPORTER", "").strip().lower() or ("otlp" if is_wanted else "none")
    if not endpoint or "otlp" not in chosen or environment.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return None
    protocol_variable, protocol = lookup("PROTOCOL")
    protocol = protocol.lower() or "http/protobuf"
    if protocol not in ("http/protobuf", "grpc"):
        raise SettingsError(f"{protocol_variable} cannot be {protocol!r}; give http/protobuf or grpc")
    for suffix in ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"):
        file_variable, path = lookup(suffix)
        if path and not os.access(path, os.R_OK):
            raise SettingsError(
                f"{file_variable} names {path}, which the agent cannot read; check the path and its mode"
            )
    headers_variable, headers = lookup("HEADERS")
    if not all(map(_HEADER.match, filter(str.strip, headers.split(",")))):  # the SDK would log it, token and all
        raise SettingsError(f"{headers_variable} is not a list of name=value; write Authorization=Bearer%20TOKEN")
    # The specification counts the timeout in milliseconds and the Python SDK in seconds, so it is capped.
    timeout_s = min(_number(*lookup("TIMEOUT"), 10), _LONGEST_TIMEOUT_S)
    interval, default_ms = _INTERVALS[signal]
    interval_s = _number(interval, environment.get(interval, "").strip(), default_ms) / 1000
    return Settings(protocol, _shown(variable, endpoint, protocol), timeout_s, interval_s)


def _shown(variable: str, endpoint: str, protocol: str) -> str:
    try:
        url = urlsplit(endpoint if "//" in endpoint or protocol != "grpc" else f"//{endpoint}")
        if url.hostname and url.port != 0 and url.scheme in ("http", "https", "" if protocol == "grpc" else "http"):
            return url._replace(netloc=url.netloc.rpartition("@")[2], query="", fragment="").geturl().lstrip("/")
    except ValueError:
        pass
    example = "http://collector:4317" if protocol == "grpc" else "http://collector:4318"
    raise SettingsError(f"{variable} is not a URL that {protocol} can use; give one such as {example}")


def _number(variable: str, text: str, default: float) -> float:
    try:
        if 0 < float(text or default) < 1e9:
            return float(text or default)
    except ValueError:
        pass
    raise SettingsError(f"{variable} cannot be {text!r}; give a number above zero")
