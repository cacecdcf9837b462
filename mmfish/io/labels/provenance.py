"""Keeps the statement that a model made the labels, in formats that have no field for it."""

from pathlib import Path

from mmfish.io.labels.locate import MAX_LAYOUT_DEPTH
from mmfish.io.text import read_text
from mmfish.structures import LabelSet

PROVENANCE_FILE = "README.model-labelled.txt"


def is_model_labeled(labels: LabelSet) -> bool:
    """Return whether the description of `labels` says that a model made them."""
    return "model-label" in labels.description.casefold()


def read_provenance(label_file: Path) -> str:
    """Return the text of the PROVENANCE_FILE of the data set that holds `label_file`, or ""."""
    files = (
        parent / PROVENANCE_FILE for parent in label_file.absolute().parents[:MAX_LAYOUT_DEPTH]
    )
    return next((read_text(file).strip() for file in files if file.is_file()), "")
