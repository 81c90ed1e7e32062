"""A real Prometheus, with the shipped configuration and rules, and only its intervals shortened.

Pushes reach it through otlp_receiver/, which is Prometheus's own OTLP translator in a process of its own.
"""

import json
import os
import shutil
import socket
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from contextlib import suppress

import pytest

from tests.dashboards.shipped import SERVER
from tests.support.waiting import free_port, wait_for


class Prometheus:
    def __init__(self, folder):
        server, receiver = (_program(f"EDGEVITALS_TEST_{name}") for name in ("PROMETHEUS3", "OTLP_RECEIVER"))
        self._folder = shutil.copytree(SERVER / "prometheus", folder)
        config = folder / "prometheus.yml"
        config.write_text(config.read_text().replace("interval: 60s", "interval: 1s"))
        address, self._otlp_port = f"127.0.0.1:{free_port()}", free_port()
        self.url = f"http://{address}"
        self.push_env = {
            "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f"http://127.0.0.1:{self._otlp_port}/v1/metrics",
            "OTEL_METRIC_EXPORT_INTERVAL": "1000",
        }
        flags = [f"--config.file={config}", f"--storage.tsdb.path={folder}/db", f"--web.listen-address={address}"]
        flags += ["--web.enable-remote-write-receiver", "--enable-feature=exemplar-storage", "--log.level=warn"]
        commands = ([server, *flags], [receiver, f"127.0.0.1:{self._otlp_port}", f"{self.url}/api/v1/write"])
        self._processes = [subprocess.Popen(command) for command in commands]

    def __enter__(self):
        def is_ready():
            assert all(process.poll() is None for process in self._processes)
            with suppress(OSError), socket.create_connection(("127.0.0.1", self._otlp_port)):
                return self._open("/-/ready")

        try:
            wait_for(is_ready, "Prometheus to start")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        for process in self._processes:
            with process:
                process.kill()

    def scrape(self, instance, agent):
        targets = [{"targets": [agent.url[len("http://") :]], "labels": {"instance": instance}}]
        (self._folder / f"devices/{instance}.yml").write_text(json.dumps(targets))

    def ask(self, route, **parameters):
        try:
            return json.loads(self._open(f"/api/v1/{route}?{urllib.parse.urlencode(parameters)}"))["data"]
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{parameters}: {error.read().decode()}") from None

    def query(self, expr):
        """Each series' labels and value."""
        return [(row["metric"], float(row["value"][1])) for row in self.ask("query", query=expr)["result"]]

    def exemplars(self, expr):
        found = self.ask("query_exemplars", query=expr)
        return {exemplar["labels"]["trace_id"] for series in found for exemplar in series["exemplars"]}

    def _open(self, path):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url + path, timeout=30) as reply:
            return reply.read()


def _program(variable):
    return os.environ.get(variable) or pytest.skip(f"needs the program in ${variable}, which .ci/board sets up")
