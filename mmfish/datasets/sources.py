"""Resolves a config's `labels` and `val_labels` to a training and a validation set."""

import atexit
import logging
import shutil
import tempfile
from functools import cache
from pathlib import Path

from mmengine.logging import print_log

from mmfish.errors import MmfishError
from mmfish.io.labels.validation import read_train_and_val, read_validation_labels
from mmfish.structures import LabelSet

Source = str | Path | LabelSet | None
MAX_PROBLEMS_SHOWN = 10


def load_split(split: str, labels: Source, val_labels: Source) -> LabelSet:
    """Read the "train" or "val" split and log its problems. A `LabelSet` is returned as is."""
    if split not in ("train", "val"):
        raise MmfishError(f"split must be 'train' or 'val', not {split!r}.")
    source = val_labels if split == "val" else labels
    if isinstance(source, LabelSet):
        return source
    if labels is None and val_labels is not None:
        if split == "train":
            raise MmfishError(
                "val_labels is given but labels is not: there is nothing to train on."
            )
        label_set = read_validation_labels(_parse_path(val_labels))
    else:
        path = create_demo_labels() if labels is None else _parse_path(labels)
        label_set = read_train_and_val(
            path, None if val_labels is None else _parse_path(val_labels)
        )[split == "val"]
    for problem in label_set.problems[:MAX_PROBLEMS_SHOWN]:
        log_warning(problem)
    if len(label_set.problems) > MAX_PROBLEMS_SHOWN:
        log_warning(
            f"{len(label_set.problems)} records were skipped in all; `mmfish check` lists them."
        )
    return label_set


@cache
def create_demo_labels() -> Path:
    from mmfish.synthetic import write_demo_set

    log_warning(
        "No labels are named, so this runs on the demo fish. Add --cfg-options labels=PATH."
    )
    directory = Path(tempfile.mkdtemp(prefix="mmfish-demo-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    write_demo_set(directory)
    return directory


def log_warning(message: str) -> None:
    print_log(message, logger="current", level=logging.WARNING)


def _parse_path(source: Source) -> Path:
    # --cfg-options parses a directory named 2024 as a number, and `labels=$UNSET` as "".
    if source == "" or isinstance(source, list | tuple):
        raise MmfishError(f"Labels are one file or directory, not {source!r}.")
    return Path(str(source))
