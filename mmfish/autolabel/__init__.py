"""Pseudo-labels for unlabeled videos and images."""
