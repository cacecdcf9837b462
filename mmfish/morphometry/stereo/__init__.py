"""Measures fish in 3D from a calibrated pair of cameras."""
