import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import edgevitals as ev

@ev.stage
def bare(value: int) -> str: return ""

@ev.pipeline("named", deadline_ms=5)
async def named(value: bytes) -> float: return 0

reveal_type(bare)
reveal_type(named)
with ev.pipeline("p") as frame, ev.stage("s"):
    reveal_type(frame)
"""


@pytest.mark.system
def test_decorators_keep_the_types(tmp_path, monkeypatch):
    pytest.importorskip("mypy", reason="needs mypy")
    monkeypatch.setenv("MYPYPATH", str(Path(__file__).parents[1] / "instrumentation"))
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "-c", PROGRAM]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.replace("builtins.", "")
    assert "def (value: int) -> str" in output
    assert "def (value: bytes) -> typing.Coroutine[Any, Any, float]" in output
    assert "edgevitals.frame.Frame" in output
    assert "Success" in output
