"""The writer in use: the C extension where it was built, else its pure-Python twin."""

import os

__all__ = ["core"]

TYPE_CHECKING = False
if TYPE_CHECKING or os.environ.get("EDGEVITALS_PURE_PYTHON", "").strip().lower() in ("true", "1"):
    from edgevitals.ring import _pure as core
else:
    try:
        from edgevitals.ring import _native as core
    except ImportError:
        from edgevitals.ring import _pure as core
