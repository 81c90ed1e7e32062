"""The service on an arm64 kernel under real systemd. The checks themselves are in scenario.py."""

import json
import os
import re

import pytest

from tests.system import guest, scenario

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def console(request, tmp_path_factory):
    system = os.environ.get("EDGEVITALS_TEST_GUEST") or pytest.skip("needs the arm64 system that .ci/board unpacks")
    return guest.boot(system, request.getfixturevalue("wheelhouse"), tmp_path_factory.mktemp("guest"), timeout_s=2400)


@pytest.mark.parametrize("name", [check.__name__ for checks in scenario.BOOTS for check in checks])
def test_in_the_guest(console, name):
    failures = dict(json.loads(line)[:2] for line in re.findall(f"{scenario.MARK}(.*)", console))
    if name not in failures:
        pytest.fail(f"the guest never got this far:\n{console[-3000:]}", pytrace=False)
    if failures[name]:
        pytest.fail(failures[name], pytrace=False)
