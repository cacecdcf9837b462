"""Lengths, areas and weights from outlines and keypoints, with scales and quality flags."""
