"""Selects the fish that the body template of a review is fitted to."""

from __future__ import annotations

from dataclasses import replace
from itertools import islice

import numpy as np

from mmfish.annotation.body_template import BodyTemplate
from mmfish.annotation.edits import DrawMode
from mmfish.annotation.state import ReviewState
from mmfish.io.labels.decisions import decode_fish
from mmfish.io.labels.review_names import remove_landmarks, rename_labels, select_keypoints
from mmfish.structures import Fish, Frame

# Chosen empirically, to keep a fit within the time of an action.
_RECENT_FRAME_COUNT, _RECENT_FISH_COUNT = 20, 40
_SOURCE_FRAME_COUNT = 200


class TemplateSelector:
    """Uses the label files' fish; without any, the latest edited ones; else a straight line."""

    def __init__(self, state: ReviewState) -> None:
        self.state = state
        self.source_template = BodyTemplate.from_labels(state.labels)
        self._template, self._step = self.source_template, -1
        self._names: object = []  # that `_template` was fitted with

    def get_draw_mode(self) -> DrawMode:
        keypoint_count, fields = len(self.state.label_names.skeleton), self.state.extent_fields
        if (self.source_template or not fields) and self.get_template():
            return "axis"
        if "outlines" in fields:
            return "outline"
        has_one_point = keypoint_count == 1 and (len(self.state.labels.skeleton) or not fields)
        return "point" if has_one_point else "box"

    def get_template(self, include_edits: bool = False) -> BodyTemplate | None:
        """A fit takes most of an action's time, so it follows edits only with `include_edits`."""
        state = self.state
        if self.source_template:
            names = state.settings.get("removed_landmarks", [])
            is_outdated = names != self._names
        else:
            names = state.label_names.skeleton.names
            has_edits = state.log.last_step != self._step and (include_edits or not self._template)
            is_outdated = names != self._names or has_edits
        if is_outdated:
            self._template = self._fit_template()
            self._names, self._step = names, state.log.last_step
        return self._template

    def _fit_template(self) -> BodyTemplate | None:
        state, settings = self.state, self.state.settings
        if self.source_template:
            sample = state.labels.sample_frames(_SOURCE_FRAME_COUNT)
            return BodyTemplate.from_labels(remove_landmarks(sample, settings))
        # Landmarks that were added after the set-up are placed on each fish separately.
        names = state.label_names.skeleton.names
        count = sum(name in settings.get("skeleton", names) for name in names)
        if count < 2:
            return None
        keys = (key for key, status in reversed(state.statuses.items()) if status != "discarded")
        records = (
            record
            for key in islice(keys, _RECENT_FRAME_COUNT)
            for record in state.log.get_value(key)["fish"]
        )
        fish = decode_fish(list(islice(records, _RECENT_FISH_COUNT)), state.label_names)
        labels = rename_labels(state.label_names, settings)
        labels = replace(labels, skeleton=select_keypoints(labels.skeleton, list(range(count))))

        def fit_keypoints(keypoints: np.ndarray) -> BodyTemplate | None:
            frame = Frame(labels.source, 0, 0, Fish.create(keypoints), 1)
            return BodyTemplate.from_labels(replace(labels, frames=[frame]))

        template = fit_keypoints(fish.keypoints[~fish.crowd, :count])
        if template or state.extent_fields:
            return template
        return fit_keypoints(np.linspace((100, 0), (0, 0), count)[None])
