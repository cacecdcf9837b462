"""Runs all checks on the splits of a label set."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mmfish.checking.findings import TITLES, Finding, rank_findings
from mmfish.checking.fish import check_fish, fit_species_shape_models
from mmfish.checking.headings import find_reversed_fish, is_reversal_symmetric
from mmfish.checking.images import check_images, check_masks
from mmfish.checking.report import CheckReport
from mmfish.structures import Frame, LabelSet

QUICK_MASK_COUNT = 200  # per split: about two seconds, and enough to judge the majority


def check_splits(splits: dict[str, LabelSet], quick: bool = False) -> CheckReport:
    """Check the labels and images of each split.

    Args:
        splits: Label sets by split name, train first, with the same keypoints and species.
        quick: Decode each image only once, and only a sample of the masks.
    """
    frames = [frame for labels in splits.values() for frame in labels.frames]
    pooled = replace(next(iter(splits.values())), frames=frames)
    shapes = fit_species_shape_models(pooled)
    findings = [*check_fish(pooled, shapes), *check_images(splits)]
    if not quick:
        flagged = {(id(finding.frame), finding.fish) for finding in findings}
        for category, shape in shapes.items():
            if is_reversal_symmetric(shape):
                reversed_fish = find_reversed_fish(frames, shape, category)
                findings += [f for f in reversed_fish if (id(f.frame), f.fish) not in flagged]
    for labels in splits.values():
        findings += check_masks(_sample_frames(labels, quick))
    split_names = {id(frame): name for name, labels in splits.items() for frame in labels.frames}
    for finding in findings:
        finding.split = split_names[id(finding.frame)]
    for name, labels in splits.items():
        split_findings = [finding for finding in findings if finding.split == name]
        if cause := _find_unusable_cause(labels, _sample_frames(labels, quick), split_findings):
            detail = f"{labels.source}: the {name} split is unusable, as {cause}."
            findings.append(Finding("unusable_split", detail, split=name))
        findings += [
            Finding(problem.kind if problem.kind in TITLES else "bad_record", problem, split=name)
            for problem in labels.problems
        ]
    if "train" in splits and "val" in splits:
        findings += _compare_contents(splits["train"], splits["val"])
    skeleton = next((shape.skeleton for shape in shapes.values()), pooled.skeleton)
    return CheckReport(splits, skeleton, rank_findings(findings))


def _sample_frames(labels: LabelSet, quick: bool) -> list[Frame]:
    """The frames whose masks are checked."""
    return labels.sample_frames(QUICK_MASK_COUNT).frames if quick else labels.frames


def _find_unusable_cause(
    labels: LabelSet, sampled_frames: Sequence[Frame], findings: Sequence[Finding]
) -> str | None:
    """Why a split can neither train nor score a model, or None if it can."""
    if not labels.frames:
        return "it has no labeled image"
    unreadable = {id(f.frame) for f in findings if f.kind == "unreadable_image"}
    readable = [f for f in labels.frames if id(f) not in unreadable and f.path.exists()]
    if not readable:
        return "none of its images can be read"
    mask_count = sum(frame.mask_path is not None for frame in sampled_frames)
    mask_findings = [f for f in findings if f.kind in ("odd_mask", "unreadable_mask")]
    invalid = [f for f in mask_findings if f.kind == "unreadable_mask" or f.score > 0]
    if 2 * len(invalid) > mask_count:
        return (
            f"{len(invalid)} of {mask_count} masks are unreadable or cover the whole image "
            f"({invalid[0].format_message().removesuffix('.')})"
        )
    outside = {(id(f.frame), f.fish) for f in findings if f.kind == "outside_image"}
    has_fish = mask_count > len(mask_findings) or any(
        (id(frame), row) not in outside
        for frame in readable
        for row in np.flatnonzero(~frame.fish.crowd).tolist()
    )
    return None if has_fish else "it has no fish in any readable image"


def _compare_contents(train: LabelSet, val: LabelSet) -> Iterator[Finding]:
    """Yield the species and keypoints that val scores and train cannot teach, and vice versa."""
    train_fish, val_fish = (
        fish[~fish.crowd] for fish in (train.concatenate_fish(), val.concatenate_fish())
    )
    if not len(train_fish) or not len(val_fish):
        return
    details = []
    known_categories = [*train_fish.categories, *val.unknown_categories]
    if species := [val.categories[i] for i in np.setdiff1d(val_fish.categories, known_categories)]:
        details.append(f"only val has the species {', '.join(species)}")
    in_train, in_val = train_fish.labeled.any(axis=0), val_fish.labeled.any(axis=0)
    if names := [val.skeleton.names[i] for i in np.flatnonzero(in_val & ~in_train)]:
        details.append(f"only val has the keypoints {', '.join(names)}")
    if in_train.any() and not in_val.any():
        details.append("only train has keypoints, so they cannot be scored")
    for detail in details:
        yield Finding("untrained_labels", f"{val.source}: {detail}.", split="val")
