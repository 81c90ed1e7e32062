from __future__ import annotations

from pathlib import Path

from . import device, fleet, pipeline
from .page import to_json

FOLDER = Path(__file__).parent.parent / "server/grafana/dashboards"


def render() -> dict[str, str]:
    """Each file's name and text."""
    pages = {"fleet": fleet.build(), "pipeline": pipeline.build(), "device": device.build()}
    return {f"{name}.json": to_json(page) for name, page in pages.items()}


if __name__ == "__main__":
    for name, text in render().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
