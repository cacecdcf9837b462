"""The files that `predict`, `measure` and `track` write."""
