"""What `import edgevitals` costs a fresh interpreter. The target is 20 ms and 2 MiB, plus the ring."""

import os
import statistics
import subprocess
import sys
from pathlib import Path

import edgevitals

# -S leaves out `site`, whose hooks may have imported what we need.
PROBE = """
import os, time
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
before, start = resident(), time.perf_counter()
import edgevitals
print((time.perf_counter() - start) * 1e3, (resident() - before) / 2**20)
"""

for writer, pure in (("C", "false"), ("Python", "true")):
    variables = {"PYTHONPATH": str(Path(edgevitals.__file__).parents[1]), "EDGEVITALS_PURE_PYTHON": pure}
    command = [sys.executable, "-S", "-c", PROBE]
    runs = [subprocess.check_output(command, env={**os.environ, **variables}).split() for _ in range(21)]
    milliseconds, mebibytes = (statistics.median(map(float, column)) for column in zip(*runs))
    print(f"{writer} writer: {milliseconds:.1f} ms, {mebibytes:.2f} MiB")
