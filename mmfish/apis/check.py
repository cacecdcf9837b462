"""`mmfish check`: the contents of a label set, and its suspected errors."""

from __future__ import annotations

from pathlib import Path

from mmfish.checking.report import CheckReport
from mmfish.checking.sheet import write_contact_sheet
from mmfish.checking.splits import check_splits
from mmfish.io.labels import match_sets, read_all_splits
from mmfish.io.labels.validation import read_validation_labels


def check(
    labels: str | Path,
    val: str | Path | None = None,
    *,
    sheet: str | Path | None = None,
    overwrite: bool = False,
) -> CheckReport:
    """Check every split of a label set.

    Args:
        labels: A label file or directory, in any format.
        val: Labels that replace the set's own val and test splits.
        sheet: An image file for a contact sheet of the worst findings.
        overwrite: Replace `sheet` even if mmfish did not write it.

    Returns:
        The contents and the ranked findings. `errors` is not empty if a split is unusable.
    """
    splits = read_all_splits(labels, require_images=False)
    if val is not None:
        val_labels = read_validation_labels(Path(val), require_images=False)
        train_labels, val_labels = match_sets(next(iter(splits.values())), val_labels)
        splits = {"train": train_labels, "val": val_labels}
    report = check_splits(splits)
    if sheet is not None:
        write_contact_sheet(report, Path(sheet), overwrite)
    return report
