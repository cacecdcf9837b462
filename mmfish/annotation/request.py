"""The schema of an action that the review page posts."""

from typing import Annotated, Literal

import msgspec

from mmfish.errors import MmfishError
from mmfish.io.labels.records import MAX_COORDINATE

_Coordinate = Annotated[float, msgspec.Meta(gt=-MAX_COORDINATE, lt=MAX_COORDINATE)]
_Point = tuple[_Coordinate, _Coordinate]


class Setup(msgspec.Struct):
    """What to label on images that have no labels."""

    geometry: Literal["keypoints", "boxes", "rotated_boxes", "outlines"]
    landmarks: list[str] = []  # from the head to the tail
    species: list[str] = []


class ActionRequest(msgspec.Struct):
    """Each action reads only the optional fields that apply to it."""

    action: str
    position: int | None = None  # of the frame in the review order
    tab: str = ""  # identifies the browser tab, for undo
    revision: str = ""  # of the frame that the page shows, to detect a concurrent change
    fish: str | None = None  # instance id
    point: str | None = None  # stored landmark name
    species: str | None = None  # stored species name
    to: _Point | None = None  # the new position of `point`
    path: list[_Point] = []  # a pointer drag in image pixels; one point is a click
    visibility: Literal["visible", "hidden", "unlabeled"] | None = None
    name: str = ""  # the new name of a landmark or species
    setup: Setup | None = None
    train: bool = False  # whether to train on unreviewed frames


def check_index(name: str, index: int | None, count: int) -> int:
    """Return `index` if it is in `range(count)`, else raise an error about the field `name`."""
    if index is None or not 0 <= index < count:
        raise MmfishError(f"{name} must be an index below {count}, not {index}.")
    return index


def find_index(noun: str, identifier: str | None, identifiers: tuple[str, ...]) -> int:
    """Return the index of `identifier`, or raise an error that the `noun` no longer exists."""
    if identifier not in identifiers:
        raise MmfishError(f"That {noun} was removed or replaced, possibly in another tab.")
    return identifiers.index(identifier)
