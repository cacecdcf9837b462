"""A set of labeled images."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from mmfish.structures.fish import Fish
from mmfish.structures.problem import Problem
from mmfish.structures.skeleton import Skeleton

UNKNOWN_SPECIES = "fish"
_UNKNOWN_NAME = re.compile(r"fish|(unknown|unidentified)([ _-](fish|species))?", re.IGNORECASE)
# Beside such a category, "fish" is a class of its own and not a missing species name.
_OTHER_OBJECT_NAME = re.compile(
    r"(?<![a-z])(jelly ?fish|star ?fish|crab|shrimp|lobster|urchin|coral|turtle|seal|otter|bird"
    r"|penguin|diver|person|human|hand|ruler|pellet|bubble|debris)s?(?![a-z])",
    re.IGNORECASE,
)


@dataclass
class Frame:
    """One image, or one frame of a video, with its fish. A frame without fish is a negative."""

    path: Path
    width: int  # as a viewer shows it; 0 if neither the labels nor an image give it
    height: int
    fish: Fish
    id: int  # unique in its set; the image id of a COCO file
    video_index: int | None = None  # set if `path` is a video, a stack or a file that embeds images
    mask_path: Path | None = None
    mm_per_px: float | None = None
    seconds: float | None = None  # since the start of its video, if that is recorded


@dataclass
class LabelSet:
    """Frames that share one skeleton and one list of species."""

    source: Path  # the file or directory that was read
    skeleton: Skeleton
    frames: list[Frame]
    categories: tuple[str, ...] = (UNKNOWN_SPECIES,)
    category_ids: tuple[int, ...] = (1,)  # the COCO id of each of `categories`
    problems: list[Problem] = field(default_factory=list)  # the records that were skipped
    unreviewed: frozenset[int] = frozenset()  # ids of frames that a review excludes from training
    description: str = ""  # the provenance of the labels, as in COCO's `info.description`

    def concatenate_fish(self) -> Fish:
        """Concatenate the fish of all frames, in order."""
        return Fish.concatenate(
            [Fish.create_empty(len(self.skeleton)), *(f.fish for f in self.frames)]
        )

    def sample_frames(self, count: int) -> LabelSet:
        """Return the set with at most `count` evenly spaced frames."""
        return replace(
            self, frames=[self.frames[i] for i in sample_evenly(len(self.frames), count)]
        )

    @property
    def unknown_categories(self) -> tuple[int, ...]:
        """Indices of the categories, such as "fish", that mean a fish of unknown species.

        Empty if no other category names a species, or if another category is not a fish.
        """
        names = self.categories
        indices = tuple(i for i, name in enumerate(names) if _UNKNOWN_NAME.fullmatch(name))
        if len(indices) == len(names) or any(map(_OTHER_OBJECT_NAME.search, names)):
            return ()
        return indices


def sample_evenly(length: int, count: int) -> list[int]:
    """Return at most `count` evenly spaced indices from 0 to `length - 1`."""
    return np.linspace(0, length - 1, min(count, length)).round().astype(int).tolist()
