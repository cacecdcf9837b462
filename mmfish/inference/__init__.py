"""Exported models and their predictors. Nothing here imports torch."""
