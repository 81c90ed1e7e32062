"""The server side of a fleet, which `edgevitals dashboards` writes out."""
