"""The record of a suspected label error, and the ranking of such records."""

from __future__ import annotations

from dataclasses import dataclass, field

from mmfish.io.media.frames import format_frame_name
from mmfish.structures import Frame

# In order of rank: what invalidates a metric, what is skipped, then what teaches a wrong fish.
TITLES = {
    "unusable_split": "unusable labels",
    "same_picture": "same picture in train and val",
    "untrained_labels": "labels that train and val do not share",
    "unreadable_image": "unreadable image",
    "unreadable_mask": "unreadable mask",
    "missing_image": "missing image",
    "bad_record": "bad record",
    "unlabeled_image": "unlabeled image",
    "ignored_file": "ignored file",
    "head_tail_swapped": "head and tail swapped",
    "shuffled_points": "shuffled points",
    "left_right_swapped": "left and right swapped",
    "stray_point": "stray point",
    "duplicate_fish": "duplicate fish",
    "outside_image": "fish outside the image",
    "odd_mask": "odd mask",
}
_RANKS = {kind: rank for rank, kind in enumerate(TITLES)}


@dataclass
class Finding:
    kind: str  # a key of TITLES
    detail: str
    frame: Frame | None = field(default=None, repr=False)
    fish: int | None = None  # the row in `frame.fish`
    score: float = 0.0  # ranks findings of one kind, highest first
    split: str = ""

    def format_message(self) -> str:
        """Return one sentence that names the file, the fish and the cause."""
        if self.frame is None or self.kind.startswith("unreadable"):
            return self.detail
        fish = "" if self.fish is None else f", fish {self.fish + 1}"
        return f"{format_frame_name(self.frame)}{fish}: {self.detail}."


def rank_findings(findings: list[Finding]) -> list[Finding]:
    """Sort by the order of TITLES, then by descending score."""
    return sorted(findings, key=lambda finding: (_RANKS[finding.kind], -finding.score))
