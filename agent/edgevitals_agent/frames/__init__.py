"""From rings to frames: `folders` finds the rings, `assembly` reads them, and `tally` counts what they hold."""
