"""Finds suspected errors in label sets."""
