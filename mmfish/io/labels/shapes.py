"""Groups the separate points, boxes and polygons that drawing tools save into fish."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from mmfish.io.labels.builder import LabelBuilder
from mmfish.io.labels.records import (
    FishRecord,
    ImageRecord,
    append_visibility,
    is_ignored_label,
    parse_box_corners,
)
from mmfish.io.labels.rulers import compute_ruler_scale, is_ruler_label
from mmfish.structures import HIDDEN, UNKNOWN_SPECIES, VISIBLE, Skeleton

MAX_UNGROUPED_SHAPES = 5000  # in one image, where each is compared with every box
# The other limits were chosen empirically.
_MAX_POLYGON_KEYPOINTS = 40  # a polygon with more vertices is only an outline
_MIN_REGULAR_FRACTION = 0.75  # of the polygons that must have one vertex count to be keypoints
_MIN_EXTENT_OVERLAP = 0.6  # of two shapes of one fish: intersection diagonal over hull diagonal
# How far outside its box a point may lie, over the box's longer side. The second margin applies
# to the points that lie in no box with the first.
_POINT_MARGINS = 0.02, 0.2


@dataclass(slots=True)
class Shape:
    kind: Literal["point", "chain", "box", "corners", "polygon"]  # a chain is ordered points
    label: str
    points: np.ndarray  # (P, 2)
    group: Hashable = None
    hidden: bool = False
    record_fields: dict[str, Any] = field(default_factory=dict)  # fields of the fish's FishRecord


def add_drawings(
    drawings: Sequence[tuple[ImageRecord, list[Shape]]],
    builder: LabelBuilder,
    polygons_may_be_points: bool,
) -> None:
    """Group the shapes of each image into fish, and add the image to `builder`.

    An image whose points cannot be assigned to fish is reported and skipped.

    Args:
        drawings: Each image of the set with its shapes.
        builder: Receives the images and the problems.
        polygons_may_be_points: Whether polygons with one vertex count are also keypoints.
    """
    drawings = [(image, _extract_rulers(image, drawn, builder)) for image, drawn in drawings]
    shapes = [shape for _, drawn in drawings for shape in drawn if not _is_ignored(shape)]
    if not builder.point_names:
        _unify_case([drawn for _, drawn in drawings])
    chain_kind, chain_length = _select_chain_kind(shapes, polygons_may_be_points)
    names = Skeleton.create_unnamed(chain_length).names
    for image, drawn in drawings:
        is_named = isinstance(image.image, str)  # else the label file has the image's own name
        where = f"{image.label_file}, {image.image}" if is_named else image.label_file
        with builder.skip_invalid_record(where):
            causes: list[str] = []
            ignored = [shape for shape in drawn if _is_ignored(shape)]
            groups = _group_shapes([shape for shape in drawn if not _is_ignored(shape)], causes)
            image.fish += [_build_fish(group, chain_kind, names, causes) for group in groups]
            image.fish += [_build_fish([shape], "", (), []) for shape in ignored]
            for cause in causes:
                builder.report_problem(where, cause, path=image.label_file)
            builder.images.append(image)


def _extract_rulers(image: ImageRecord, shapes: list[Shape], builder: LabelBuilder) -> list[Shape]:
    """Set the scale of `image` from its ruler lines, and return the other shapes."""
    rulers, others = [], []
    for shape in shapes:
        if shape.kind == "chain" and is_ruler_label(shape.label):
            rulers.append((shape.label, shape.points))
        else:
            others.append(shape)
    if rulers:
        try:
            image.mm_per_px = compute_ruler_scale(rulers)
        except ValueError as error:
            image.mm_per_px = None
            cause = f"{image.image} gets no scale, as {error}"
            builder.report_problem(image.label_file, cause, path=image.label_file)
    return others


def _is_ignored(shape: Shape) -> bool:
    return shape.kind != "point" and is_ignored_label(shape.label)


def _unify_case(images: list[list[Shape]]) -> None:
    """Give labels that differ only in case one spelling, unless one fish has both."""
    counts = Counter(shape.label for shapes in images for shape in shapes)
    canonical = {label.casefold(): label for label, _ in reversed(counts.most_common())}
    if len(canonical) == len(counts):
        return
    distinct = set()
    for shapes in images:
        spelling_counts = Counter(
            (group, label.casefold()) for group, label in {(s.group, s.label) for s in shapes}
        )
        distinct |= {label for (_, label), count in spelling_counts.items() if count > 1}
    for shape in (shape for shapes in images for shape in shapes):
        if shape.label.casefold() not in distinct:
            shape.label = canonical[shape.label.casefold()]


def _select_chain_kind(shapes: list[Shape], polygons_may_be_points: bool) -> tuple[str, int]:
    """The kind of shape whose vertices are the keypoints, and their number."""
    kinds = {shape.kind for shape in shapes}
    kind = "chain" if "chain" in kinds else "polygon"
    lengths = Counter(len(shape.points) for shape in shapes if shape.kind == kind)
    if "point" in kinds or not lengths:
        return "", 0
    length, count = lengths.most_common(1)[0]
    # Traced outlines vary in their vertex count; keypoints do not.
    is_regular = (
        count >= _MIN_REGULAR_FRACTION * lengths.total() and length <= _MAX_POLYGON_KEYPOINTS
    )
    return (kind, length) if kind == "chain" or (is_regular and polygons_may_be_points) else ("", 0)


def _group_shapes(shapes: list[Shape], causes: list[str]) -> list[list[Shape]]:
    by_id = defaultdict(list)
    for shape in shapes:
        by_id[shape.group].append(shape)
    ungrouped = by_id.pop(None, [])
    if len(ungrouped) > MAX_UNGROUPED_SHAPES:
        raise ValueError(f"it has more than {MAX_UNGROUPED_SHAPES} shapes without a group")
    groups = list(by_id.values())
    for kind in ("box", "corners", "polygon", "chain"):
        if extents := [shape for shape in ungrouped if shape.kind == kind]:
            _join_extents(extents, groups)
    points = [shape for shape in ungrouped if shape.kind == "point"]
    for margin_fraction in _POINT_MARGINS:
        points = _join_points(points, groups, margin_fraction, causes)
    counts = Counter(point.label for point in points)
    repeated = [name for name, count in counts.items() if count > 1]
    if 2 * len(repeated) > len(counts):
        raise ValueError(
            f"{counts[repeated[0]]} points are named {repeated[0]!r}, and no group or box says "
            "which fish each is on"
        )
    if len(points) == 1 and groups:
        causes.append(f"the point {points[0].label!r} is left out, as it is on no fish")
    elif points:
        groups.append(points)
    return groups


def _compute_extents(groups: list[list[Shape]]) -> np.ndarray:
    """(G, 2, 2) low and high corners of what each group has besides points; NaN for nothing."""
    extents = np.full((len(groups), 2, 2), np.nan)
    for row, members in enumerate(groups):
        if drawn := [shape.points for shape in members if shape.kind != "point"]:
            points = np.concatenate(drawn)
            extents[row] = points.min(axis=0), points.max(axis=0)
    return extents


def _join_extents(shapes: list[Shape], groups: list[list[Shape]]) -> None:
    """A polygon joins the box that fits it, and a box the grouped points that it surrounds."""
    candidates = [g for g in groups if all(s.kind != shapes[0].kind for s in g)]
    points = [np.concatenate([shape.points for shape in members]) for members in candidates]
    known = np.array([(p.min(axis=0), p.max(axis=0)) for p in points]).reshape(-1, 1, 2, 2)
    new = _compute_extents([[shape] for shape in shapes])
    low, high = np.maximum(known[:, :, 0], new[:, 0]), np.minimum(known[:, :, 1], new[:, 1])
    hull = np.maximum(known[:, :, 1], new[:, 1]) - np.minimum(known[:, :, 0], new[:, 0])
    # By diagonals, since the points of a horizontal fish may span no area.
    overlaps = np.linalg.norm(high - low, axis=-1) / (np.linalg.norm(hull, axis=-1) + 1e-9)
    overlaps[(high < low).any(axis=-1)] = 0
    rows, columns = np.nonzero(overlaps > _MIN_EXTENT_OVERLAP)
    joined: dict[int, int] = {}
    joined_rows = set()
    for pair in np.argsort(-overlaps[rows, columns]):
        if rows[pair] not in joined_rows and columns[pair] not in joined:
            joined_rows.add(rows[pair])
            joined[columns[pair]] = rows[pair]
    for column, shape in enumerate(shapes):
        if column in joined:
            candidates[joined[column]].append(shape)
        else:
            groups.append([shape])


def _join_points(
    points: list[Shape], groups: list[list[Shape]], margin_fraction: float, causes: list[str]
) -> list[Shape]:
    """Assign each point to the box around it, and return those that lie in none.

    Where boxes overlap, a point goes to the only one that still lacks a point of its name.
    """
    if not points or not groups:
        return points
    low, high = _compute_extents(groups).transpose(1, 0, 2)
    margin = 1 + margin_fraction * (high - low).max(axis=1, keepdims=True)
    names = [{shape.label for shape in members if shape.kind == "point"} for members in groups]
    outside, pending = [], []
    for point in points:
        inside = ((point.points >= low - margin) & (point.points <= high + margin)).all(axis=1)
        rows = [row for row in np.flatnonzero(inside) if point.label not in names[row]]
        if rows:
            pending.append((point, rows))
        else:
            outside.append(point)
    while unambiguous := [(point, rows[0]) for point, rows in pending if len(rows) == 1]:
        for point, row in unambiguous:
            groups[row].append(point)
            names[row].add(point.label)
        pending = [
            (point, [row for row in rows if point.label not in names[row]])
            for point, rows in pending
            if len(rows) != 1
        ]
    for point, _ in pending:
        x, y = point.points[0]
        causes.append(
            f"the point {point.label!r} at ({x:.0f}, {y:.0f}) is left out, as it lies in the boxes "
            "of several fish and has no group"
        )
    return outside


def _build_fish(
    shapes: list[Shape], chain_kind: str, chain_names: tuple[str, ...], causes: list[str]
) -> FishRecord:
    labels = [shape.label for shape in shapes if shape.kind != "point" and shape.label]
    fields = {key: value for shape in shapes for key, value in shape.record_fields.items()}
    fish = FishRecord(**{"category": labels[0] if labels else UNKNOWN_SPECIES, **fields})
    kinds = Counter(shape.kind for shape in shapes)
    if len({shape.label for shape in shapes if shape.kind == "polygon" and shape.label}) > 1:
        causes.append(f"the group {shapes[0].group} has several labels; {labels[0]!r} is used")
    if max(kinds["box"], kinds["corners"], kinds["chain"]) > 1:
        raise ValueError(f"the group {shapes[0].group} has several boxes or lines, not one fish")
    for shape in shapes:
        if shape.kind == "box":
            fish.box = parse_box_corners(*shape.points.min(axis=0), *shape.points.max(axis=0))
        elif shape.kind == "corners":
            fish.corners = shape.points
        elif shape.kind == "polygon":
            fish.outline = [*(fish.outline or []), shape.points]
        if shape.kind == chain_kind and len(shape.points) == len(chain_names):
            fish.point_names, fish.points = chain_names, append_visibility(shape.points)
        elif shape.kind in (chain_kind, "chain"):
            reason = f"other fish have {len(chain_names)}" if chain_names else "they have no names"
            causes.append(
                f"the {len(shape.points)} points of a {shape.label!r} are not read as keypoints, "
                f"as {reason}"
            )
            fish.box = fish.box or parse_box_corners(
                *shape.points.min(axis=0), *shape.points.max(axis=0)
            )
    counts = Counter(shape.label for shape in shapes if shape.kind == "point")
    for name in (name for name, count in counts.items() if count > 1):
        causes.append(f"the point {name!r} is left out, as one fish has it {counts[name]} times")
    if points := [s for s in shapes if s.kind == "point" and counts[s.label] == 1]:
        fish.point_names = tuple(point.label for point in points)
        flags = [HIDDEN if point.hidden else VISIBLE for point in points]
        fish.points = append_visibility(np.concatenate([point.points for point in points]), flags)
    return fish
