"""The ways out: plain data in `model` and `metrics`, and one module for each format it leaves in."""
