"""The ring: the file format, its writers and its reader. docs/ring-format.md is the specification."""
