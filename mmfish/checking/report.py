"""The contents and findings of a checked label set, as text and as plain data."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmfish.checking.findings import TITLES, Finding
from mmfish.io.labels.export import count_features
from mmfish.structures import UNKNOWN_SPECIES, LabelSet, Skeleton

LISTED_PER_KIND = 10  # findings in the text and on the contact sheet
_COUNTED_FEATURES = (
    "keypoints",
    "boxes",
    "rotated boxes",
    "outlines",
    "tracks",
    "crowd regions",
    "scales",
)


@dataclass
class CheckReport:
    splits: dict[str, LabelSet]
    skeleton: Skeleton  # with the head, tail and pairs that were inferred
    findings: list[Finding]  # the worst first

    @property
    def errors(self) -> list[str]:
        """A message for each split that can neither train nor score a model."""
        return [finding.detail for finding in self.findings if finding.kind == "unusable_split"]

    def to_dict(self) -> dict[str, Any]:
        """Return the contents and all findings, as `mmfish check --json` prints them."""
        names, skeleton = self.skeleton.names, self.skeleton
        return {
            "splits": {name: _count_contents(labels) for name, labels in self.splits.items()},
            "keypoints": list(names),
            "head": None if skeleton.head is None else names[skeleton.head],
            "tail": None if skeleton.tail is None else names[skeleton.tail],
            "pairs": [[names[left], names[right]] for left, right in skeleton.pairs],
            "counts": dict(Counter(finding.kind for finding in self.findings)),
            "findings": [
                {
                    "kind": finding.kind,
                    "split": finding.split,
                    "image": finding.frame and str(finding.frame.path),
                    "image_id": finding.frame and finding.frame.id,
                    "video_index": finding.frame and finding.frame.video_index,
                    "fish_index": finding.fish,
                    "score": round(finding.score, 4),
                    "detail": finding.detail,
                }
                for finding in self.findings
            ],
        }

    def _format_contents(self) -> list[str]:
        lines = []
        for name, labels in self.splits.items():
            contents = _count_contents(labels)
            species = ", ".join(
                f"{name} {count:,}" for name, count in contents.pop("species").items()
            )
            counts = (f"{key.replace('_', ' ')} {n:,}" for key, n in contents.items() if n)
            lines += [f"{name}: {labels.source}", f"  {', '.join(counts)}"]
            if labels.categories != (UNKNOWN_SPECIES,):
                lines.append(f"  species: {species}")
            for index in labels.unknown_categories:
                lines.append(f"  {labels.categories[index]!r} is read as a fish of unknown species")
        names, skeleton = self.skeleton.names, self.skeleton
        if names:
            lines.append(f"points: {', '.join(names)}")
        if skeleton.head is not None and skeleton.tail is not None:
            pairs = ", ".join(f"{names[left]}:{names[right]}" for left, right in skeleton.pairs)
            ends = f"head: {names[skeleton.head]}, tail: {names[skeleton.tail]}"
            lines.append(f"{ends}, pairs: {pairs or 'none'}")
        return lines

    def get_worst_findings(self, max_per_kind: int) -> list[tuple[int, Finding]]:
        """Return the worst findings of each kind, each with its rank among all, from 1."""
        counts: Counter[str] = Counter()
        selected = []
        for rank, finding in enumerate(self.findings, 1):
            counts[finding.kind] += 1
            if counts[finding.kind] <= max_per_kind:
                selected.append((rank, finding))
        return selected

    def to_text(self, max_per_kind: int = LISTED_PER_KIND) -> str:
        """Return the contents and the worst findings, as `mmfish check` prints them."""
        lines = self._format_contents()
        listed = self.get_worst_findings(max_per_kind)
        for kind, count in Counter(finding.kind for finding in self.findings).items():
            lines += ["", f"{TITLES[kind].capitalize()}: {count:,}"]
            lines += [f"{rank:>5}. {f.format_message()}" for rank, f in listed if f.kind == kind]
            if count > max_per_kind:
                lines.append(f"       and {count - max_per_kind:,} more; --json lists all")
        return "\n".join(lines if self.findings else [*lines, "", "Nothing looks wrong."])


def _count_contents(labels: LabelSet) -> dict[str, Any]:
    fish, features, frames = labels.concatenate_fish(), count_features(labels), labels.frames
    species = np.bincount(fish.categories[~fish.crowd], minlength=len(labels.categories))
    return {
        "images": len(frames),
        "fish": int(species.sum()),
        "images_without_fish": sum(not (len(frame.fish) or frame.mask_path) for frame in frames),
        "masks": sum(frame.mask_path is not None for frame in frames),
        **{feature.replace(" ", "_"): features[feature] for feature in _COUNTED_FEATURES},
        "species": dict(zip(labels.categories, species.tolist(), strict=True)),
    }
