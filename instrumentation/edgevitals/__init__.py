"""Records which frame went wrong, in which stage, and why. This package needs the standard library only."""

from edgevitals.findings import fallback, quant_error
from edgevitals.frame import Frame, current_frame
from edgevitals.spans import Pipeline, Stage, pipeline, stage
from edgevitals.version import VERSION as __version__

__all__ = [
    "Frame",
    "Pipeline",
    "Stage",
    "__version__",
    "current_frame",
    "fallback",
    "pipeline",
    "quant_error",
    "stage",
]
