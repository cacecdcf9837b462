"""Evaluation of exported models against labels. It does not import torch."""
