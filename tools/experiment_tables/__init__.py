"""The implementation of tools/table.py. Only `training` imports torch."""
