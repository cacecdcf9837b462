"""Evaluation metrics of predictions against ground truth."""
