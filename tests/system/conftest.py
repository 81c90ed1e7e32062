import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.waiting import require

SCRIPT = Path(__file__).parents[2] / "scripts/wheelhouse"


@pytest.fixture(scope="session")
def wheelhouse(tmp_path_factory):
    require("aarch64-linux-gnu-gcc")
    require("uv")
    folder = tmp_path_factory.mktemp("wheelhouse")
    (folder / "edgevitals-0.0.1-py3-none-any.whl").touch()
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "PYTHON_VERSIONS": ""}
    result = subprocess.run([sys.executable, SCRIPT, folder], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return folder
