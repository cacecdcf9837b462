from pathlib import Path

import numpy as np
import pytest

from mmfish.geometry.conventions import from_upright
from mmfish.structures import Fish
from mmfish.tracking.appearance import FEATURE_SIZE
from mmfish.tracking.frame_detections import FrameDetections, SequenceInfo
from mmfish.tracking.passages.track_ids import assign_passage_ids


@pytest.mark.parametrize(("lateral_offset", "expected_count"), [(4, 1), (40, 2)])
def test_weak_detection_is_a_second_fish_unless_it_duplicates_one(lateral_offset, expected_count):
    frames = []
    for index in range(45):
        boxes = np.array([0, 100, 40, 120.0]) + np.outer([0, lateral_offset], [0, 1, 0, 1])
        boxes[:, ::2] += 8 * index
        scores = [0.9, 0.52 if index % 10 == 0 else 0.42]
        fish = Fish.create(
            np.empty((2, 0, 2)), boxes=boxes, rotated_boxes=from_upright(boxes), scores=scores
        )
        features = np.zeros((2, FEATURE_SIZE))
        frames.append(
            FrameDetections(Path("clip"), index + 1, index, index / 20, (392, 300), fish, features)
        )
    tracked = assign_passage_ids(frames, SequenceInfo.from_frames(frames[:20], None), 0.5)
    assert len({int(i) for frame in tracked for i in frame.fish.track_ids}) == expected_count
