"""The RKNN runtime's layer table.

The runtime prints it only at a log level that slows every run, and reads that level once per process. So a child
process loads the model and runs it one time.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from typing import Any, Sequence

from edgevitals.runtimes.placement import Operator

_TIMEOUT_S = 120
_BOOKKEEPING = {"InputOperator", "OutputOperator", "Reshape", "Shape", "Squeeze", "Unsqueeze", "Flatten"}
_PRECISIONS = {"float": "float32"}
# Columns vary by version and cells can be blank. The first four are constant, and the time follows the cycles.
_ROW = re.compile(r"^(?:[A-Z] RKNN: \[[\d:.]+\])?[ \t]*(\d+) +(\S+) +(\w+) +(CPU|NPU|GPU)\b(.*)$", re.MULTILINE)
_TIME = re.compile(r"\s\d+(?:/|\s+)\d+(?:/|\s+)\d+\s+(\d+)(?:\s|$)")

_PROGRAM = """
import importlib, json, sys
request = json.loads(sys.argv[1])
sys.path[:] = request["import_path"]
import numpy
rknn = getattr(importlib.import_module(request["module"]), request["class"])()
if rknn.load_rknn(request["file"]) == 0 and rknn.init_runtime(**request["init"]) == 0:
    rknn.inference([numpy.zeros(*tensor) for tensor in request["inputs"]], data_format=request["data_format"])
    rknn.release()
"""


def capture(request: dict[str, Any], data: bytes | None) -> list[Operator]:
    """Blocks until the child is done. `data` is the model itself, where the request names no file."""
    if getattr(sys, "frozen", False) or not os.path.basename(sys.executable or "").startswith("python"):
        raise OSError("this program has no Python interpreter to start")
    request = {"file": "/dev/stdin", **request, "import_path": [str(entry) for entry in sys.path]}
    with tempfile.TemporaryFile() as model:
        model.write(data or b"")
        model.seek(0)
        log = subprocess.run(
            [sys.executable, "-c", _PROGRAM, json.dumps(request)],
            env={**os.environ, "RKNN_LOG_LEVEL": "4", "EDGEVITALS_DISABLED": "true"},
            stdin=model,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_TIMEOUT_S,
        ).stdout
    operators = parse(log.decode("utf-8", "replace"))
    if not operators:
        raise OSError("the runtime printed none")
    return operators


def parse(log: str) -> list[Operator]:
    """The rows of the log's last table. One is printed as the model loads, and one with times after each run."""
    has_times = "Time(us)" in log
    rows = {int(row[1]): row for row in _ROW.finditer(log)}
    operators = []
    for _, kind, precision, target, rest in (row.groups() for row in rows.values()):
        time = _TIME.search(rest) if has_times else None
        precision = _PRECISIONS.get(precision.lower(), precision.lower())
        operators.append(Operator(kind, target, precision, int(time[1]) if time else 0, kind not in _BOOKKEEPING))
    return operators


def is_quantized(operators: Sequence[Operator]) -> bool:
    """An FP16 model may still take its image as UINT8, so only the layers that compute are asked."""
    return any(operator.precision in ("int8", "int4") and operator.is_compute for operator in operators)
