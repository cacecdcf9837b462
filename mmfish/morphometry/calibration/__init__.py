"""Calibrates a camera or a stereo pair from views of a board."""
