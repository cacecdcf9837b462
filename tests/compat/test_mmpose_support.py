import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mmfish
from mmfish.compat.mmpose_support import INSTALL_COMMAND
from mmfish.compat.xtcocotools.coco import COCO
from mmfish.compat.xtcocotools.cocoeval import COCOeval
from mmfish.engine.configs import load_config
from mmfish.errors import MmfishError
from mmfish.training.selection import MODEL_TASKS

BUILD_WITHOUT_MMPOSE = """
import sys
from pathlib import Path
sys.modules["mmpose"] = None
import torch, mmfish.plugin
from mmfish.engine.configs import load_config
from mmfish.registry import MODELS
with torch.device("meta"):
    print(len([MODELS.build(load_config(Path(path)).model) for path in sys.argv[1:]]))
"""


def compute_ap(directory, predicted_keypoints, **options):
    """Evaluate against one instance with area 400 and a 100x100 box, and no optional fields."""
    annotation = {"image_id": 1, "category_id": 1}
    ground_truth = {"id": 1, "keypoints": [0, 0, 2, 100, 100, 2], "bbox": [0, 0, 100, 100]}
    dataset = {"images": [{"id": 1}], "categories": [{"id": 1}]}
    dataset["annotations"] = [annotation | ground_truth | {"area": 400}]
    (directory / "labels.json").write_text(json.dumps(dataset))
    results = [annotation | {"keypoints": points, "score": 0.9} for points in predicted_keypoints]
    (directory / "results.json").write_text(json.dumps(results))
    coco = COCO(str(directory / "labels.json"))
    evaluation = COCOeval(coco, coco.loadRes(str(directory / "results.json")), **options)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[0]


@pytest.mark.parametrize(
    ("sigma", "use_area", "expected_ap"),
    # OKS = exp(-9 / (8 * sigma^2 * area)) is 0.325, 0.755 and 0.919, with an area of 400, 400 and
    # 5,300. AP is the fraction of the thresholds 0.5, 0.55, ..., 0.95 below it.
    [(0.05, True, 0.0), (0.1, True, 0.6), (0.05, False, 0.9)],
)
def test_cocoeval_uses_sigmas_and_use_area(tmp_path, sigma, use_area, expected_ap):
    options = {"sigmas": np.full(2, sigma), "use_area": use_area}
    ap = compute_ap(tmp_path, [[3, 0, 1, 103, 100, 1]], **options)
    assert ap == pytest.approx(expected_ap)


def test_cocoeval_ignores_predictions_without_keypoints(tmp_path):
    predictions = [[0] * 6, [0, 0, 1, 100, 100, 1]]
    assert compute_ap(tmp_path, predictions, sigmas=np.ones(2)) == pytest.approx(1)


def test_cocoeval_accepts_empty_results(tmp_path):
    assert compute_ap(tmp_path, [], sigmas=np.ones(2)) == 0


def test_every_default_model_builds_without_mmpose():
    pytest.importorskip("mmrotate")
    command = [sys.executable, "-c", BUILD_WITHOUT_MMPOSE, *map(mmfish.config_path, MODEL_TASKS)]
    assert int(subprocess.check_output(command).split()[-1]) == len(MODEL_TASKS)


@pytest.mark.parametrize(
    "path",
    [
        Path(mmfish.config_path("rotated_box/pose/hrnet")),
        Path(__file__).parents[2] / "docs" / "examples" / "my_pose.py",
    ],
    ids=lambda path: path.name,
)
def test_config_that_uses_missing_mmpose_gives_install_command(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mmpose", None)
    with pytest.raises(MmfishError, match=INSTALL_COMMAND):
        load_config(path)
