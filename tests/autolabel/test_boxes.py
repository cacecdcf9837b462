import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from mmfish.apis import label as label_module
from mmfish.errors import MmfishError
from mmfish.io.labels import read_all_splits, write_splits
from mmfish.io.labels.provenance import is_model_labeled
from mmfish.io.media.images import write_image
from mmfish.structures import Fish, Frame, LabelSet, Skeleton
from mmfish.synthetic import Scene, Swimmer

SIZE = 320, 240
SCENES = [
    Scene([Swimmer(80, 70, 50 * index, 110), Swimmer(230, 160, -70 * index, 120)], SIZE, "side")
    for index in range(4)
]
EMPTY_BOX = [250, 10, 300, 40]  # the outliner finds nothing in it
OUTLINES = [parts[0] for scene in SCENES for parts in scene.fish.outlines]
BOXES = np.array([[*outline.min(axis=0), *outline.max(axis=0)] for outline in OUTLINES])


@pytest.fixture
def box_set(tmp_path):
    frames = []
    for index, scene in enumerate(SCENES):
        write_image(tmp_path / f"{index}.png", scene.pixels)
        boxes = [EMPTY_BOX, *BOXES[2 * index : 2 * index + 2]]
        fish = Fish.create(np.empty((3, 0, 2)), boxes=boxes, categories=[0, 1, 0])
        frames.append(Frame(tmp_path / f"{index}.png", *SIZE, fish, index + 1))
    labels = LabelSet(tmp_path, Skeleton.create_unnamed(0), frames, ("cod", "ling"), (1, 2))
    splits = {
        "train": replace(labels, frames=frames[:3]),
        "val": replace(labels, frames=frames[3:]),
    }
    write_splits(splits, tmp_path / "boxes", "coco")
    return tmp_path / "boxes"


@pytest.fixture
def outliner(monkeypatch):
    """Replace SAM by the true outlines. It raises KeyboardInterrupt after `call_limit` calls."""
    state = SimpleNamespace(call_count=0, call_limit=np.inf)

    def outline_boxes(pixels, boxes):
        if state.call_count >= state.call_limit:
            raise KeyboardInterrupt
        state.call_count += 1
        errors = np.abs(boxes[:, None] - BOXES).max(axis=2)
        return [(OUTLINES[row.argmin()] if row.min() < 1 else None, 0.9) for row in errors]

    module = SimpleNamespace(SamBoxOutliner=lambda name: outline_boxes)
    monkeypatch.setitem(sys.modules, "mmfish.zero_shot.box_outliner", module)
    monkeypatch.setattr(label_module, "require_modules", lambda *arguments: None)
    return state


def test_boxes_get_outlines_and_heads_and_keep_species_and_splits(box_set, outliner, tmp_path):
    outliner.call_limit = 2
    with pytest.raises(KeyboardInterrupt):
        label_module.label(box_set, tmp_path / "out")
    outliner.call_limit = np.inf
    assert label_module.label(box_set, tmp_path / "out").routes == {"boxes": 4}
    assert outliner.call_count == 4

    splits = read_all_splits(tmp_path / "out")
    assert {name: len(split.frames) for name, split in splits.items()} == {"train": 3, "val": 1}
    assert all(is_model_labeled(s) and s.categories == ("cod", "ling") for s in splits.values())
    for frame, scene in zip(splits["train"].frames + splits["val"].frames, SCENES, strict=True):
        assert frame.fish.categories.tolist() == [0, 1, 0]
        assert frame.fish.boxes[0].tolist() == EMPTY_BOX and not frame.fish.labeled[0].any()
        assert list(map(bool, frame.fish.outlines)) == [False, True, True]
        assert np.abs(frame.fish.keypoints[1:, 0] - scene.fish.keypoints[:, 0]).max() < 6


def test_frames_limits_outlining_and_keeps_other_boxes(box_set, outliner, tmp_path, run_mmfish):
    assert run_mmfish("label", box_set, "--frames", 2, "--out", tmp_path / "out")[0] == 0
    frames = [f for split in read_all_splits(tmp_path / "out").values() for f in split.frames]
    assert [any(frame.fish.outlines) for frame in frames] == [True, False, False, True]
    assert [len(frame.fish) for frame in frames] == [3] * 4


def test_boxes_route_rejects_other_inputs_and_options(box_set, tmp_path):
    with pytest.raises(MmfishError, match="one label file or directory"):
        label_module.label(tmp_path / "0.png", tmp_path / "out", route="boxes")
    with pytest.raises(MmfishError, match="do not apply"):
        label_module.label(box_set, tmp_path / "out", min_score=0.5)
