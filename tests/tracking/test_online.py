from dataclasses import replace

import numpy as np
import pytest

from mmfish.errors import MmfishError
from mmfish.structures import Fish, Skeleton
from mmfish.synthetic import Swimmer, render_clip
from mmfish.synthetic.clip import build_keypoint_labels
from mmfish.tracking.online import Tracker


def test_crossing_fish_keep_their_ids(shape):
    random, tracker, pairs = np.random.default_rng(0), Tracker(shape.skeleton, fps=30), set()
    for swimmers in render_clip(count=6, frames=150, seed=3).frames:
        expected = build_keypoint_labels(swimmers)[random.permutation(6)]
        keypoints = expected.keypoints + random.normal(0, 1, expected.keypoints.shape)
        detections = Fish.create(keypoints, scores=np.full(6, 0.6))
        tracked = tracker.update(detections)
        assert (tracked.keypoints == keypoints).all() and (detections.track_ids == -1).all()
        pairs.update(zip(expected.track_ids, tracked.track_ids, strict=True))
    assert sorted(track_id for _, track_id in pairs) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(("gap", "count", "last_id"), [(10, None, 1), (200, None, 2), (200, 1, 1)])
def test_id_survives_a_short_gap(shape, gap, count, last_id):
    tracker = Tracker(replace(shape.skeleton, head=None, tail=None), count=count)
    assert not len(tracker.update(Fish.create_empty(len(shape.skeleton))))
    for t in range(20 + gap + 5):
        fish = build_keypoint_labels([Swimmer(100 + 2 * t, 100, 0, 80)])
        tracked = tracker.update(fish[:0] if 20 <= t < 20 + gap else fish)
    assert tracked.track_ids.tolist() == [last_id]


def test_boxes_are_tracked_with_an_image():
    tracker, image = Tracker(Skeleton()), np.zeros((200, 300, 3), np.uint8)
    for t in range(20):
        boxes = np.array([[50 + 3 * t, 50, 40, 10, 0], [250 - 3 * t, 120, 40, 10, 0]])
        order = [t % 2, 1 - t % 2]
        fish = Fish.create(np.empty((2, 0, 2)), rotated_boxes=boxes[order])
        assert tracker.update(fish, image).track_ids.tolist() == [index + 1 for index in order]


def test_invalid_arguments_are_named(shape):
    with pytest.raises(MmfishError, match="fps"):
        Tracker(shape.skeleton, fps=0)
    tracker = Tracker(Skeleton.create_unnamed(3))
    with pytest.raises(MmfishError, match="2 keypoints, but skeleton has 3"):
        tracker.update(Fish.create_empty(2))
    tracker.update(Fish.create_empty(3), seconds=5)
    with pytest.raises(MmfishError, match="seconds must increase"):
        tracker.update(Fish.create_empty(3), seconds=4)
