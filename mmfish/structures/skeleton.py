"""The named keypoints of a fish and their relations."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from mmfish.errors import MmfishError


@dataclass(frozen=True)
class Skeleton:
    """Keypoint names, with indices into them. Fields that a label file omits stay empty."""

    names: tuple[str, ...] = ()
    edges: tuple[tuple[int, int], ...] = ()
    pairs: tuple[tuple[int, int], ...] = ()  # left and right keypoints, which a flip swaps
    head: int | None = None
    tail: int | None = None

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def create_unnamed(cls, count: int) -> Skeleton:
        return cls(tuple(f"p{index}" for index in range(count)))

    def get_index(self, name: str) -> int:
        """Return the index of a keypoint. Case matters only if two names differ in it alone."""
        if name in self.names:
            return self.names.index(name)
        folded = [known.casefold() for known in self.names]
        if name.casefold() not in folded:
            raise MmfishError(f"No point is named {name!r}. The points: {', '.join(self.names)}.")
        return folded.index(name.casefold())

    @property
    def flip_indices(self) -> list[int]:
        """For each keypoint, its index after a horizontal flip."""
        order = list(range(len(self)))
        for left, right in self.pairs:
            order[left], order[right] = right, left
        return order

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Skeleton:
        return cls(
            names=tuple(stored["names"]),
            edges=tuple((start, end) for start, end in stored["edges"]),
            pairs=tuple((left, right) for left, right in stored["pairs"]),
            head=stored["head"],
            tail=stored["tail"],
        )
