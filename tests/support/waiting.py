import shutil
import socket
import time

import pytest


def wait_for(condition, what="the condition", timeout_s=30):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while True:
        value = condition()
        if value:
            return value
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def require(program):
    """The path of a system program. Without it, the test is skipped."""
    return shutil.which(program) or pytest.skip(f"needs {program}")
