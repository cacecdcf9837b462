import logging
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest

import mmfish
from mmfish.errors import MmfishError
from mmfish.io.regions import parse_regions
from mmfish.structures import Fish
from mmfish.synthetic import Scene, Swimmer, render_clip
from mmfish.synthetic.clip import build_keypoint_labels
from mmfish.tracking.appearance import FEATURE_SIZE
from mmfish.tracking.arenas import assign_arena_ids
from mmfish.tracking.frame_detections import FrameDetections, SequenceInfo
from mmfish.tracking.links import MIN_LINK_CONFIDENCE
from mmfish.tracking.reidentify import reidentify_tracks
from mmfish.tracking.reidentify.clustering import find_coexisting
from mmfish.tracking.track_ids import assign_track_ids

CUT_INDICES = [*range(30), *range(160, 190), *range(300, 330)]


@cache
def render_cut_scenes(is_identical=False):
    """Five fish of one color, which differ by 3% in length and 6% in girth unless identical."""
    clip = render_clip((512, 384), count=5, length=60, frames=330, seed=1)
    step = 0 if is_identical else 0.03

    def restyle_swimmer(swimmer):
        length, girth = 60 * (1 + step * swimmer.track_id), 1 + 2 * step * (swimmer.track_id % 3)
        appearance = {"appearance_index": 2, "haze": 0, "mirrored": False, "tail_amplitude": 15}
        return replace(swimmer, length=length, girth=girth, **appearance)

    return [
        replace(clip[index], swimmers=[restyle_swimmer(item) for item in clip.frames[index]])
        for index in CUT_INDICES
    ]


def track_scenes(scenes, shape, indices=None, count=None, as_boxes=False, arenas=()):
    """Return the frames before and after re-identification."""
    random, frames = np.random.default_rng(0), []
    for position, scene in enumerate(scenes):
        labels = build_keypoint_labels(scene.swimmers, scene.view)
        points = labels.keypoints + random.normal(0, 0.5, labels.keypoints.shape)
        # `areas` carries the true identity, which tracking does not read.
        fish = Fish.create(points, areas=labels.track_ids)
        fish.boxes = np.hstack([points.min(axis=1) - 4, points.max(axis=1) + 4])
        if as_boxes:
            fish = Fish.create(points[:, :0], boxes=fish.boxes, areas=fish.areas)
        seconds = (indices[position] if indices else position) / 30
        features = np.zeros((len(fish), FEATURE_SIZE))
        frames.append(
            FrameDetections(Path("clip"), 0, position, seconds, scene.size, fish, features)
        )
    sequence = SequenceInfo.from_frames(frames[:20], None if as_boxes else shape, 60)

    def assign_ids(frames, _=None):
        return assign_track_ids(frames, sequence, count)

    tracked = list(assign_arena_ids(frames, arenas, assign_ids) if arenas else assign_ids(frames))
    counts = [count] * max(len(arenas), 1)
    relinked = reidentify_tracks(tracked, sequence, lambda i: scenes[i].pixels, counts, arenas)
    return tracked, list(relinked)


def list_pairs(frames):
    """Return the (true identity, track id) pairs that match in more than a few frames."""
    fish = Fish.concatenate([frame.fish for frame in frames])
    pairs = Counter(zip(fish.areas.tolist(), fish.track_ids.tolist(), strict=True))
    return [pair for pair, frame_count in pairs.items() if frame_count > 5]


def assert_one_to_one(frames, fish_count):
    pairs = list_pairs(frames)
    assert len(pairs) == len({track_id for _, track_id in pairs}) == fish_count


@pytest.mark.parametrize(("indices", "count"), [(CUT_INDICES, None), (None, 5)])
def test_identities_survive_cuts(shape, indices, count):
    tracked, relinked = track_scenes(render_cut_scenes(), shape, indices, count)
    assert len(list_pairs(tracked)) > 5
    assert_one_to_one(relinked, 5)
    assert [len(frame.fish) for frame in relinked] == [len(frame.fish) for frame in tracked]


def test_boxes_of_differently_colored_fish_survive_cuts(shape):
    scenes = [
        replace(scene, swimmers=[replace(s, appearance_index=s.track_id) for s in scene.swimmers])
        for scene in render_cut_scenes()[:60]
    ]
    tracked, relinked = track_scenes(scenes, shape, CUT_INDICES, as_boxes=True)
    assert len(list_pairs(tracked)) > 5
    assert_one_to_one(relinked, 5)


def test_identical_fish_are_not_linked_with_confidence(shape, caplog):
    with caplog.at_level(logging.WARNING):
        tracked, relinked = track_scenes(render_cut_scenes(is_identical=True), shape)
    assert "cannot be told apart" in caplog.text
    assert len(list_pairs(relinked)) == len(list_pairs(tracked))
    confidences = [*relinked[30].link_confidences.values(), *relinked[60].link_confidences.values()]
    assert max(confidences) < MIN_LINK_CONFIDENCE


def render_passages(appearances):
    """Pairs of fish cross the image one after the other. An appearance is also the identity."""
    return [
        Scene(
            [
                Swimmer(12 * step, 40 + 60 * lane, 0, 60, appearance_index=key, track_id=key)
                for lane, key in enumerate(pair)
                if step <= 20
            ],
            (240, 140),
            "top",
            frame=step,
        )
        for pair in appearances
        for step in range(26)
    ]


def test_returning_fish_keeps_its_id_and_new_fish_gets_another(shape):
    scenes = render_passages([(0, 1), (2, 3), (1, 0), (5, 2), (3, 1), (0, 5)])
    tracked, relinked = track_scenes(scenes, shape)
    assert len(list_pairs(tracked)) == 12
    assert_one_to_one(relinked, 5)


def test_identity_stays_in_its_arena(shape):
    def render_step(step, keys):
        swimmers = [
            Swimmer(50 + 160 * (lane // 2) + step, 40 + 60 * (lane % 2), 0, 50, track_id=key)
            for lane, key in enumerate(keys)
        ]
        swimmers = [replace(item, appearance_index=item.track_id % 2 * 5) for item in swimmers]
        return Scene(swimmers, (320, 140), "top", frame=step)

    scenes = [
        render_step(step, keys) for keys in [(0, 1, 2, 3), (1, 0, 3, 2)] for step in range(20)
    ]
    corners = np.array([(1, 1), (159, 1), (159, 139), (1, 139)])
    arenas = [
        {"name": f"dish {x}", "type": "arena", "points": (corners + np.array([x, 0])).tolist()}
        for x in (0, 160)
    ]
    indices = [*range(20), *range(200, 220)]
    arenas = parse_regions(arenas, "regions", (320, 140))
    assert_one_to_one(track_scenes(scenes, shape, indices, arenas=arenas)[1], 4)


def test_coexisting_pairs_match_exhaustive_search():
    random = np.random.default_rng(0)
    first = np.sort(random.integers(0, 100, 60))
    last = first + random.integers(0, 20, 60)
    expected = [[i, j] for i in range(60) for j in range(i + 1, 60) if first[j] <= last[i]]
    assert find_coexisting(first, last).T.tolist() == expected


def test_track_relinks_labeled_images_and_computes_no_speed_across_cut(write_coco, tmp_path):
    scenes = render_cut_scenes()
    keypoints = [build_keypoint_labels(scene.swimmers).keypoints for scene in scenes]
    labels = write_coco(keypoints, scenes[0].skeleton.names, width=512, height=384)
    with pytest.raises(MmfishError, match=r"reidentify .* needs the images"):
        mmfish.track(None, labels, fps=30, reidentify=True)
    for index, scene in enumerate(scenes):
        cv2.imwrite(str(tmp_path / f"frame_{index:04d}.png"), scene.pixels[..., ::-1])
    rows = mmfish.track(None, labels, fps=30, reidentify=True).to_dataframe()
    lengths = rows.groupby("track_id")["length_px"]
    assert len(lengths) == 5
    assert (lengths.max() / lengths.min() < 1.02).all()
    assert rows.query("frame == 30")["link_confidence"].notna().all()
    assert rows["speed_bl_s"].max() < 5


@pytest.mark.parametrize("options", [{"keep_ids": True}, {"appearance": False}])
def test_conflicting_option_is_refused(write_coco, options):
    with pytest.raises(MmfishError, match=r"reidentify .* cannot be combined"):
        mmfish.track(None, write_coco(np.ones((2, 1, 3, 2))), reidentify=True, **options)
