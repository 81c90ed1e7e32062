"""The page: one HTML document with nothing outside it, served live by the agent or saved as a report."""

from edgevitals_exporters.html.page import render

__all__ = ["render"]
