"""The files that `edgevitals install` fills in and puts in place."""
