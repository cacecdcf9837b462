from dataclasses import replace

import numpy as np
import pytest

from mmfish.annotation.body_template import BodyTemplate
from mmfish.annotation.ranking import rank_frames
from mmfish.geometry.points import to_complex
from mmfish.structures import Frame


def stack_keypoints(labels):
    fish = labels.concatenate_fish()
    return np.dstack([fish.keypoints, fish.visibility])


@pytest.mark.parametrize("view", ["side", "top", "midline"])
def test_flip_gives_valid_shape_with_reversed_heading(make_labels, view):
    labels = make_labels(view, count=60)
    template, before = BodyTemplate.from_labels(labels), stack_keypoints(labels)
    after = np.stack([template.flip_head_tail(fish) for fish in before])
    assert np.allclose(after[:, template.end_indices], before[:, template.end_indices[::-1]])
    assert template.shape.compute_distances(after[..., :2]).max() < 0.2
    again = np.stack([template.flip_head_tail(fish) for fish in after])
    assert np.allclose(again, before)


def test_flip_preserves_handedness_and_mirror_reverses_it(make_labels):
    labels = make_labels("top", count=40)
    template = BodyTemplate.from_labels(labels)

    def get_handedness(fish):
        head, left, tail, right = to_complex(fish[:, :2])
        return np.sign(((left - right) / (head - tail)).imag)

    for fish in stack_keypoints(labels):
        assert (
            get_handedness(template.flip_head_tail(fish))
            == get_handedness(fish)
            == -get_handedness(template.mirror_sides(fish))
        )


def test_dorsal_side_stays_up_in_side_view(make_labels):
    labels = make_labels("side", count=40, flanks=1, degrees=5)
    template, fish = BodyTemplate.from_labels(labels), stack_keypoints(labels)[0]
    dorsal, anal = labels.skeleton.get_index("dorsal"), labels.skeleton.get_index("anal")
    flipped, mirrored = template.flip_head_tail(fish), template.mirror_sides(fish)
    assert flipped[dorsal, 1] < flipped[anal, 1]
    assert mirrored[dorsal, 1] > mirrored[anal, 1]
    for head, tail in ((100, 0), (0, 100)):
        placed = template.place_keypoints(head, tail, 6)
        assert np.allclose(to_complex(placed[template.end_indices]), [head, tail])
        assert placed[dorsal, 1] < 0 < placed[anal, 1]


@pytest.mark.parametrize("view", ["side", "top", "midline"])
def test_flip_undoes_swapped_head_and_tail_names(make_labels, view):
    labels = make_labels(view, count=60)
    template, correct = BodyTemplate.from_labels(labels), stack_keypoints(labels)[0]
    wrong = correct.copy()
    wrong[template.end_indices] = correct[template.end_indices[::-1]]
    assert np.array_equal(template.flip_head_tail(wrong), correct)


def test_flip_keeps_unlabeled_keypoint_unlabeled(make_labels):
    labels = make_labels("side", count=40)
    fish = stack_keypoints(labels)[0]
    fish[1] = np.nan, np.nan, 0
    flipped = BodyTemplate.from_labels(labels).flip_head_tail(fish)
    assert np.isnan(flipped[:, 0]).tolist() == (flipped[:, 2] == 0).tolist() == [0, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("kept", [[0, 5], [0, 1, 5]])
def test_flip_keeps_partially_labeled_fish_in_position(make_labels, kept):
    labels = make_labels("side", count=40, flanks=1, degrees=0)
    fish = np.tile([np.nan, np.nan, 0], (6, 1))
    fish[kept] = stack_keypoints(labels)[0, kept]
    before, after = fish[kept, 0], BodyTemplate.from_labels(labels).flip_head_tail(fish)[kept, 0]
    assert np.allclose(after, before.min() + before.max() - before, atol=2)


def test_ranking_puts_uncertain_frames_before_their_duplicates(make_labels):
    labels = make_labels("side", count=40)
    fish = labels.concatenate_fish()
    fish.scores[:] = 0.95
    fish.scores[[5, 30]] = 0.2, 0.4
    fish.keypoints[20] = fish.keypoints[20, [2, 4, 0, 5, 3, 1]]
    rows = [5 if row in (6, 7) else row for row in range(40)]
    frames = [Frame(labels.source, 1000, 1000, fish[row], id_) for id_, row in enumerate(rows)]
    labels = replace(labels, frames=frames)
    order = rank_frames(labels, [], BodyTemplate.from_labels(labels))
    assert sorted(order) == list(range(40))
    assert sorted(rows[index] for index in order[:3]) == [5, 20, 30]
