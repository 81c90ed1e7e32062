"""The queries that several panels share. None uses `up`, which a device that pushes does not have."""

from __future__ import annotations

from dataclasses import dataclass

FRAME_LATENCY = "edge_model_frame_latency_seconds"


@dataclass(frozen=True)
class Scope:
    """Queries over the series that a dashboard's variables select."""

    matchers: str

    def series(self, metric: str, also: str = "") -> str:
        return f"{metric}{{{', '.join(filter(None, (self.matchers, also)))}}}"

    def rate(self, metric: str, by: str, also: str = "") -> str:
        return f"sum by ({by}) (rate({self.series(metric, also)}[$__rate_interval]))"

    def quantile(self, quantile: float, histogram: str, by: str) -> str:
        return f"histogram_quantile({quantile}, {self.rate(f'{histogram}_bucket', f'le, {by}')})"

    def mean(self, histogram: str, by: str) -> str:
        return f"{self.rate(f'{histogram}_sum', by)} / ({self.rate(f'{histogram}_count', by)} > 0)"

    def frame_rate(self, by: str) -> str:
        """Frames that ran to an end, and so not the dropped ones."""
        return self.rate(f"{FRAME_LATENCY}_count", by)

    def miss_ratio(self, by: str) -> str:
        return f"{self.rate('edge_model_deadline_misses_total', by)} / ({self.frame_rate(by)} > 0)"


DEVICES = Scope('job=~"$job", instance=~"$instance"')
PIPELINES = Scope(f'{DEVICES.matchers}, pipeline=~"$pipeline"')
ONE_DEVICE = Scope('job=~"$job", instance="$instance"')
