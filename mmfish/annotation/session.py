"""Builds the state that the review page displays, and applies its actions."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from mmfish.annotation.assistant import Assistant
from mmfish.annotation.edits import FishEditor
from mmfish.annotation.naming import NAMING_ACTIONS, edit_names
from mmfish.annotation.ranking import rank_frames
from mmfish.annotation.request import ActionRequest, check_index
from mmfish.annotation.server import Page
from mmfish.annotation.state import REVIEWED_STATUSES, ReviewState
from mmfish.annotation.templates import TemplateSelector
from mmfish.checking.findings import TITLES
from mmfish.checking.fish import check_fish, fit_species_shape_models
from mmfish.errors import MmfishError
from mmfish.io.files import escape_invalid_utf8
from mmfish.io.labels.decisions import SETTINGS_KEY, FishRecords, Status, decode_fish
from mmfish.io.labels.extents import compute_box_corners, compute_upright_boxes
from mmfish.io.labels.review_log import REDO, UNDO
from mmfish.io.labels.review_names import has_geometry
from mmfish.io.media.frames import format_frame_name, read_frame
from mmfish.serialization import encode_json
from mmfish.structures import Fish, Frame

_POINT_BOX_RADIUS = 0.025  # fraction of the frame shown around a one-point fish; chosen by eye
_STATUS_BY_ACTION: dict[str, Status] = {
    "accept": "accepted",
    "discard": "discarded",
    "restore": "draft",
}


class ReviewSession:
    """Addresses frames by their position in the review order, and instances by id."""

    def __init__(self, state: ReviewState, assistant: Assistant) -> None:
        self.state, self.assistant, labels = state, assistant, state.labels
        self._templates = TemplateSelector(state)
        findings = list(check_fish(labels, fit_species_shape_models(labels)))
        # Keyed by coordinates, so that a warning disappears exactly when its fish is edited.
        self._warnings = {
            (id(finding.frame), _make_fish_key(finding.frame.fish[finding.fish])): (
                f"{TITLES[finding.kind].capitalize()}? ({finding.detail})"
            )
            for finding in findings
            if finding.frame
        }
        keys = list(state.original_frames)
        order = rank_frames(labels, findings, self._templates.source_template)
        self._ranked_keys, self._displayed_key = [keys[row] for row in order], ""

    def create_page(self) -> Page:
        return Page(
            "static/index.html",
            {"training": lambda _: self.assistant.poll_status(self._displayed_key)},
            {"action": (ActionRequest, self.apply_action)},
            self._read_image,
        )

    @property
    def ordered_keys(self) -> list[str]:
        return [*self._ranked_keys, *self.state.added_frames]

    def get_frame(self, position: int | None) -> Frame:
        return self.state.get_frame(self._get_key(position))

    def apply_action(self, request: ActionRequest) -> dict[str, Any]:
        """Apply `request`, committing any change to the log first, and return the page state."""
        position: int | None = request.position
        match request.action:
            case "show":
                pass
            case "finish":
                self.state.flush_coco_export()
            case "train":
                self.assistant.start_training()
            case "stop_training":
                self.assistant.close()
            case _:
                position = self._commit_step(request)
        with self.state.lock:
            self.state.sync_with_log()
            return self._get_page_state(position, request.tab)

    def _commit_step(self, request: ActionRequest) -> int:
        """Return the position of the frame to show next."""
        state, action, outline = self.state, request.action, None
        position = check_index("position", request.position, len(self.ordered_keys))
        if action in ("segment", "add_segment"):  # slow, so it must not hold the database lock
            if len(request.path) != 1:
                raise MmfishError(f"The action {action!r} requires one point in 'path'.")
            pixels = read_frame(self.get_frame(position))
            outline = self.assistant.outline_at(pixels, request.path[0])
            request.action = "outline" if action == "segment" else "add"
        with state.open_transaction():
            key = self._get_key(position)
            if action in (UNDO, REDO):
                key = next(iter(state.log.revert_step(action, request.tab).after))
            elif action in NAMING_ACTIONS:
                settings = edit_names(state, request)
                state.log.append_step(action, {SETTINGS_KEY: settings}, request.tab)
            elif action == "unseen":
                settings = state.settings | {"train_on_unseen": request.train}
                state.log.append_step(action, {SETTINGS_KEY: settings}, request.tab)
            else:
                self._record_decision(key, request, outline)
        if action in ("accept", "discard"):
            next_position = self._find_next_pending(position)
            return position if next_position is None else next_position
        keys = self.ordered_keys
        return keys.index(key) if action in (UNDO, REDO) and key in keys else position

    def _record_decision(
        self, key: str, request: ActionRequest, outline: np.ndarray | None
    ) -> None:
        state, previous_status = self.state, self.state.get_status(key)
        frame, status = state.get_frame(key), _STATUS_BY_ACTION.get(request.action)
        records, revision, problem = self._read_records(key)
        if problem and status != "discarded":
            raise MmfishError(problem)
        if state.needs_setup:
            raise MmfishError("Choose what to label first.")
        # An edit names its instance, so it may follow another tab's edit. A decision covers the
        # whole frame, and so does the first edit, which stores the prefill.
        if (status or previous_status == "open") and request.revision != revision:
            raise MmfishError("This frame was changed in another tab or by the model. Check it.")
        if status is None:
            if previous_status == "discarded":
                raise MmfishError("This frame is discarded. Restore it to edit it.")
            template = self._templates.get_template(request.action in ("add", "flip", "mirror"))
            mode = self._templates.get_draw_mode()
            size = frame.width, frame.height
            editor = FishEditor(
                state.label_names, template, state.extent_fields, mode, size, outline
            )
            edited = editor.apply_edit(records, request, f"new.{state.log.last_step + 1}")
            if encode_json(edited, sort_keys=True) == encode_json(records, sort_keys=True):
                return
            # A partly labeled image must not train: its other fish would be negatives.
            is_draft = state.is_unlabeled and previous_status not in REVIEWED_STATUSES
            records, status = edited, "draft" if is_draft else "corrected"
        decision = state.make_decision(key, frame, status, records)
        state.log.append_step(request.action, {key: decision}, request.tab)

    def _read_records(self, key: str) -> tuple[FishRecords, str, str | None]:
        """Return a frame's records with ids, their revision, and why they are unreadable."""
        state = self.state
        # Records that were never edited on the page have no id. Their origin and row identify them.
        revision = str(state.log.revisions[key]) if key in state.statuses else "original"
        try:
            prefill = self._predict_records(key)
            revision, records = prefill or (revision, state.read_records(key))
        except MmfishError as error:
            return [], revision, escape_invalid_utf8(error)
        return [{"id": f"{revision}.{row}"} | r for row, r in enumerate(records)], revision, None

    def _predict_records(
        self, key: str, pixels: np.ndarray | None = None
    ) -> tuple[str, FishRecords] | None:
        """A prefill replaces neither a decision nor a person's labels."""
        if key in self.state.statuses or not self._can_prefill:
            return None
        prefill = self.assistant.predict_records(key, self.state.get_frame(key), pixels)
        species = self.state.label_names.categories  # the model may know one that was undone
        return prefill and (
            prefill[0],
            [r if r["species"] in species else r | {"species": species[0]} for r in prefill[1]],
        )

    @property
    def _can_prefill(self) -> bool:
        return self.state.is_unlabeled or self.state.from_model

    def _read_image(self, position: int) -> np.ndarray:
        """Decode as training does. The page prefetches the next image, and so its prefill."""
        key = self._get_key(position)
        pixels = read_frame(self.state.get_frame(key))
        with suppress(MmfishError):  # reported when the frame is shown
            self._predict_records(key, pixels)
        return pixels

    def _get_page_state(self, position: int | None, tab: str) -> dict[str, Any]:
        """Return everything that the page displays; by default at the first pending frame."""
        state, keys = self.state, self.ordered_keys
        position = (self._find_next_pending(-1) or 0) if position is None else position
        position = min(max(position, 0), len(keys) - 1)
        key = self._displayed_key = keys[position]
        frame = state.get_frame(key)
        records, revision, problem = self._read_records(key)
        steps = {direction: state.log.find_step(direction, tab) for direction in (UNDO, REDO)}
        return {
            "position": position,
            "next": self._find_next_pending(position),
            "revision": revision,
            "name": escape_invalid_utf8(format_frame_name(frame, state.labels.source.parent)),
            "size": (frame.width, frame.height),
            "status": state.get_status(key),
            "is_prefilled": key not in state.statuses and revision != "original",
            "problem": problem,
            "fish": self._serialize_fish(frame, records),
            "skeleton": self._serialize_skeleton(),
            "species": state.displayed_names.categories,
            "species_ids": state.label_names.categories,
            "draw_mode": self._templates.get_draw_mode(),
            "extent_fields": state.extent_fields,
            "is_unlabeled": state.is_unlabeled,
            "needs_setup": state.needs_setup,
            "can_prefill": self._can_prefill,
            **{direction: step and step.action for direction, step in steps.items()},
            **state.get_summary(),
        }

    def _get_key(self, position: int | None) -> str:
        keys = self.ordered_keys
        return keys[check_index("position", position, len(keys))]

    def _find_next_pending(self, position: int) -> int | None:
        """Find the next frame that is neither accepted nor discarded, wrapping around."""
        keys, statuses, counts = self.ordered_keys, self.state.statuses, self.state.status_counts
        if counts["accepted"] + counts["discarded"] == len(keys):
            return None
        indices = range(position + 1 - len(keys), position + 1)
        pending = (i for i in indices if statuses.get(keys[i]) not in ("accepted", "discarded"))
        return next(pending) % len(keys)

    def _serialize_skeleton(self) -> dict[str, Any]:
        state, template = self.state, self._templates.get_template()
        names = {
            "ids": state.label_names.skeleton.names,
            "names": state.displayed_names.skeleton.names,
        }
        if template is None:
            return names | {"edges": [], "head": None, "tail": None}
        head, tail = template.keypoint_indices[template.end_indices].tolist()
        edges = template.keypoint_indices[np.array(template.shape.skeleton.edges, int)].tolist()
        return names | {"edges": edges, "head": head, "tail": tail}

    def _serialize_fish(self, frame: Frame, records: FishRecords) -> list[dict[str, Any]]:
        fish = decode_fish(records, self.state.label_names)
        points = np.dstack([fish.keypoints, fish.visibility]).tolist()
        boxes = compute_upright_boxes(fish)
        is_point = (boxes[:, :2] == boxes[:, 2:]).all(axis=1)
        radius = _POINT_BOX_RADIUS * max(frame.width, frame.height)
        boxes[is_point] += radius * np.array([-1, -1, 1, 1])
        return [
            {
                "id": records[row]["id"],
                "points": points[row],
                "box": boxes[row].tolist(),
                "has_box": bool(np.isfinite(fish.boxes[row, 0])),
                "outline": [part.tolist() for part in fish.outlines[row] or []],
                "corners": compute_box_corners(fish[row])[0].tolist()
                if np.isfinite(fish.rotated_boxes[row, 0])
                else None,
                "score": float(fish.scores[row]),
                "species": int(fish.categories[row]),
                "crowd": bool(fish.crowd[row]),
                "warning": self._warnings.get((id(frame), _make_fish_key(fish[row]))),
            }
            for row in np.flatnonzero(has_geometry(fish)).tolist()
        ]


def _make_fish_key(fish: Fish) -> bytes:
    return fish.keypoints[fish.labeled].round(4).tobytes() or fish.boxes.round(4).tobytes()
