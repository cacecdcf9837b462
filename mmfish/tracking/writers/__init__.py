"""The output files of `track`."""
