import numpy as np

from mmfish.autolabel.clips import ClipSet
from mmfish.io.frame_source import FrameSource
from mmfish.io.media.images import write_image


def draw_spot(left, size=(48, 64)):
    image = np.full((*size, 3), 200, np.uint8)
    image[10:20, left : left + 8] = 0
    return image


def test_selection_includes_rare_frames_and_skips_blank_ones(tmp_path):
    images = [draw_spot(0)] * 6 + [draw_spot(25), np.zeros((48, 64, 3), np.uint8), draw_spot(50)]
    for index, image in enumerate(images):
        write_image(tmp_path / f"{index}.png", image)
    assert ClipSet(FrameSource(tmp_path)).select_frames(3, lambda fraction: None) == [
        (0, 0),
        (0, 6),
        (0, 8),
    ]


def test_clips_are_grouped_by_directory_size_and_name(tmp_path):
    for index in range(8):
        for name in ("a/left_{}.png", "a/right_{}.png", "b/left_{}.png"):
            write_image(tmp_path / name.format(index), draw_spot(index))
    write_image(tmp_path / "a/left_9.png", draw_spot(0, (50, 70)))
    clip_set = ClipSet(FrameSource(tmp_path))
    assert sorted(map(len, clip_set.clips)) == [1, 8, 8, 8]
    assert clip_set.assign_image_names([(0, 0), (3, 0)]) == ["a/left_0.png", "b/left_0.png"]


def test_neighbor_offsets_are_negated_at_end_of_clip(tmp_path):
    for index in range(8):
        write_image(tmp_path / f"{index}.png", np.full((4, 4, 3), index, np.uint8))
    [clip] = ClipSet(FrameSource(tmp_path)).clips
    values = [
        (int(pixels.max()), {offset: int(other.max()) for offset, other in neighbors.items()})
        for pixels, neighbors in clip.read_with_neighbors([0, 3, 4, 7], (1, 4))
    ]
    assert values == [(0, {1: 1, 4: 4}), (3, {1: 4, 4: 7}), (4, {1: 5, -4: 0}), (7, {-1: 6, -4: 3})]
