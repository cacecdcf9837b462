"""The edit actions of the review page. Each changes one instance, addressed by its id."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from mmfish.annotation.body_template import BodyTemplate
from mmfish.annotation.request import ActionRequest, find_index
from mmfish.errors import MmfishError
from mmfish.geometry.corners import fit_rotated_box, rotated_to_corners
from mmfish.geometry.midline import fit_midline
from mmfish.geometry.outlines import compute_outline_area
from mmfish.geometry.points import compute_bounds, to_complex
from mmfish.io.labels.decisions import FishRecords, decode_fish, encode_fish
from mmfish.io.labels.extents import compute_upright_boxes
from mmfish.io.labels.review_names import has_geometry
from mmfish.structures import HIDDEN, UNLABELED, VISIBLE, Fish, LabelSet

DrawMode = Literal["axis", "point", "box", "outline"]  # the gesture that adds a fish

_CROWD_MARGIN = 0.1  # fraction of a fish's size that pads its crowd box; chosen empirically
# The distance between the ends of a path over the diagonal of its bounds. A loop has about 0 and a
# corner-to-corner drag about 1. static/gestures.js previews the same rule.
_MAX_LOOP_GAP = 0.6
_ROUNDING_PX = 0.02  # of label files with two decimals
_VISIBILITY_CODES = {"visible": VISIBLE, "hidden": HIDDEN, "unlabeled": UNLABELED}


@dataclass
class FishEditor:
    labels: LabelSet  # for the stored keypoint and species names
    template: BodyTemplate | None
    extent_fields: tuple[str, ...]  # the `Fish` fields that the label set uses
    draw_mode: DrawMode
    image_size: tuple[int, int]
    outline: np.ndarray | None = None  # (P, 2) from the segmenter, if the request is a click

    def apply_edit(self, records: FishRecords, request: ActionRequest, new_id: str) -> FishRecords:
        """Return the records of a frame after `request`. An added instance gets `new_id`."""
        if request.action in ("add", "add_region"):
            [record] = encode_fish(self._create_fish(request), self.labels)
            return [*records, record | {"id": new_id}]
        row = find_index("fish", request.fish, tuple(record["id"] for record in records))
        return [*records[:row], *self._edit_record(records[row], request), *records[row + 1 :]]

    def _edit_record(self, record: dict[str, Any], request: ActionRequest) -> FishRecords:
        """Return the edited record, or no record if the instance is removed."""
        # Moved keypoints enlarge the boxes as they were drawn, so that moving back is reversible.
        drawn = record.get("drawn", {})
        fish = decode_fish([record | drawn if request.action == "move" else record], self.labels)
        match request.action:
            case "remove":
                return []
            case "move":
                drawn = {key: record[key] for key in ("box", "rotated_box")} | drawn
                if self._move_keypoint(fish, request):
                    del drawn["box"]
            case "flip" | "mirror":
                self._transform_keypoints(fish, request.action)
            case "mark":
                self._set_visibility(fish, request)
            case "outline" | "box":
                self._set_extent(fish, request)
                drawn = {}
            case "ignore":
                _toggle_crowd(fish)
                drawn = {}
            case "species":
                fish.categories[0] = find_index("species", request.species, self.labels.categories)
            case _:
                raise MmfishError(f"Unknown action {request.action[:40]!r}.")
        extra = {"id": record["id"]} | ({"drawn": drawn} if drawn else {})
        return [edited | extra for edited in encode_fish(fish[has_geometry(fish)], self.labels)]

    def _move_keypoint(self, fish: Fish, request: ActionRequest) -> bool:
        """Return whether the box is only the bounds of the keypoints, and has followed them."""
        point = find_index("landmark", request.point, self.labels.skeleton.names)
        if request.to is None:
            raise MmfishError("The action 'move' requires the field 'to'.")
        is_derived = np.allclose(fish.boxes, compute_bounds(fish.keypoints), 0, _ROUNDING_PX)
        # Label files use (0, 0) for an unlabeled keypoint.
        fish.keypoints[0, point] = request.to if any(request.to) else 0.01
        fish.visibility[0, point] = fish.visibility[0, point] or VISIBLE
        points = fish.keypoints[fish.labeled].clip(0, self.image_size)
        if is_derived:
            fish.boxes = compute_bounds(fish.keypoints)
        elif np.isfinite(fish.boxes).all():
            fish.boxes = compute_bounds(np.vstack([fish.boxes.reshape(2, 2), points])[None])
        if np.isfinite(fish.rotated_boxes).all() and not fish.outlines[0]:
            [corners] = rotated_to_corners(fish.rotated_boxes)
            fish.rotated_boxes[0] = fit_rotated_box(np.vstack([corners, points]))
        return is_derived

    def _set_visibility(self, fish: Fish, request: ActionRequest) -> None:
        point = find_index("landmark", request.point, self.labels.skeleton.names)
        if request.visibility is None:
            raise MmfishError("The action 'mark' requires the field 'visibility'.")
        if not fish.labeled[0, point]:
            raise MmfishError("This point is not placed yet.")
        fish.visibility[0, point] = _VISIBILITY_CODES[request.visibility]
        fish.keypoints[~fish.labeled] = np.nan

    def _transform_keypoints(self, fish: Fish, action: str) -> None:
        template = self.template
        if template is None or fish.labeled[0, template.keypoint_indices].sum() < 2:
            raise MmfishError("This fish has too few points to have a head and a tail.")
        transform = template.flip_head_tail if action == "flip" else template.mirror_sides
        points = transform(np.column_stack([fish.keypoints[0], fish.visibility[0]]))
        fish.keypoints[0], fish.visibility[0] = points[:, :2], points[:, 2]

    def _create_fish(self, request: ActionRequest) -> Fish:
        if not request.path:
            raise MmfishError(f"The action {request.action!r} requires the field 'path'.")
        path, keypoint_count = np.array(request.path), len(self.labels.skeleton)
        is_region = request.action == "add_region"
        keypoints = np.full((keypoint_count, 2), np.nan)
        if self.draw_mode == "axis" and self.template and not is_region:
            axis = path if self.outline is None else fit_midline(self.outline)[::-1]
            head, tail = to_complex(axis[[0, -1]])
            if abs(head - tail) < 1:
                raise MmfishError("Drag from the fish's head to its tail.")
            keypoints = self.template.place_keypoints(head, tail, keypoint_count)
        elif self.draw_mode == "point" and not is_region:
            keypoints[0] = compute_bounds(path[None]).reshape(2, 2).mean(axis=0)
        species = self.labels.categories
        category = find_index("species", request.species or species[0], species)
        fish = Fish.create([keypoints], categories=[category], crowd=[is_region])
        if not fish.labeled.any() or self.outline is not None or self._has_point_and_extent:
            self._set_extent(fish, request)
        return fish

    @property
    def _has_point_and_extent(self) -> bool:
        return self.draw_mode == "point" and bool(self.extent_fields)

    def _set_extent(self, fish: Fish, request: ActionRequest) -> None:
        """Set the extent fields that this label set uses from the request, and clear the others."""
        polygon, fields = np.array(request.path).reshape(-1, 2), self.extent_fields or ("boxes",)
        if fish.crowd[0]:
            fields = ("boxes",)
        if self.outline is not None:
            polygon = self.outline
            fields += ("outlines",) if fish.labeled.any() else ()
        elif request.action == "box":  # the corners after a handle was dragged
            fields = tuple(field for field in fields if field != "outlines") or ("boxes",)
        elif len(polygon) > 1 and not _is_loop(polygon):
            if "outlines" in fields:
                raise MmfishError("Draw all the way around the fish.")
            (left, top), (right, bottom) = polygon[[0, -1]]
            polygon = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
        if "rotated_boxes" not in fields or "outlines" in fields:
            polygon = polygon.clip(0, self.image_size)
        if len(polygon) < 3 or (area := compute_outline_area([polygon])) < 1:
            raise MmfishError("That shape has no area in the image. Draw it again.")
        box, rotated_box = compute_bounds(polygon[None])[0], fit_rotated_box(polygon)
        fish.boxes[0] = box if "boxes" in fields else np.nan
        fish.rotated_boxes[0] = rotated_box if "rotated_boxes" in fields else np.nan
        fish.outlines[0] = [polygon] if "outlines" in fields else None
        size = rotated_box[2:4] if "rotated_boxes" in fields else box[2:] - box[:2]
        fish.areas[0] = area if "outlines" in fields else size.prod()


def _is_loop(path: np.ndarray) -> bool:
    return bool(np.hypot(*path[0] - path[-1]) < _MAX_LOOP_GAP * np.hypot(*np.ptp(path, axis=0)))


def _toggle_crowd(fish: Fish) -> None:
    if np.isnan(fish.boxes).any():
        [box] = compute_upright_boxes(fish)
        fish.boxes[0] = box + _CROWD_MARGIN * max(box[2:] - box[:2]) * np.array([-1, -1, 1, 1])
    fish.crowd = ~fish.crowd
