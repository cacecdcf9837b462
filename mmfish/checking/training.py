"""The checks that run before training."""

from __future__ import annotations

from collections import Counter

from mmfish.checking.findings import TITLES
from mmfish.checking.splits import check_splits
from mmfish.errors import MmfishError
from mmfish.io.labels import match_sets
from mmfish.structures import LabelSet, Problem


def check_training_splits(train: LabelSet, val: LabelSet) -> list[Problem]:
    """Check for everything that would make a model or its validation metrics meaningless.

    Returns:
        One summary for each kind of finding, with its count and its worst case.

    Raises:
        MmfishError: A split has no readable image, no fish, or mostly whole-image masks.
    """
    train, val = match_sets(train, val)
    report = check_splits({"train": train, "val": val}, quick=True)
    if report.errors:
        raise MmfishError(report.errors[0])
    counts = Counter(finding.kind for finding in report.findings)
    problems = []
    for _, finding in report.get_worst_findings(1):
        count = counts[finding.kind]
        message = f"{TITLES[finding.kind]} ({count:,}): {finding.format_message()}"
        if count > 1:
            message += f" `mmfish check {train.source}` lists all."
        path = finding.frame.path if finding.frame else None
        problems.append(Problem(message, finding.kind, path))
    return problems
