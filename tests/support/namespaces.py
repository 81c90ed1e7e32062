import shlex
import subprocess

import pytest

from tests.support.waiting import require


def with_tmpfs(folder, options, then=""):
    """A prefix for a command, which then finds a tmpfs at `folder` that no other process sees."""
    unshare = [require("unshare"), "--user", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("needs unshare, with user namespaces")
    script = f'mount -t tmpfs -o {options} none {shlex.quote(str(folder))} || exit; {then}exec "$@"'
    return [*unshare, "sh", "-c", script, "sh"]
