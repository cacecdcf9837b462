"""The configs of docs/examples, as a user would run them: by MMPose's and MMDetection's tools."""

import os
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from mmfish.synthetic import write_demo_set

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
ONE_EPOCH = "train_cfg.max_epochs=1", "train_cfg.val_interval=1"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    write_demo_set(directory / "my-fish", "top", train=2, val=1)
    return directory


@pytest.mark.parametrize(
    ("package", "config", "options", "score"),
    [
        ("mmpose", "my_pose", ONE_EPOCH, "coco/AP"),
        ("mmdet", "my_detector", (*ONE_EPOCH, "model.test_cfg.score_thr=0"), "coco/bbox_mAP"),
        (
            "mmpose",
            "my_anchor_fish",
            ("train_cfg.max_iters=2", "model.test_cfg.candidate_score=0"),
            "coco/AP",
        ),
        ("mmpose", "my_pca_pose", ("train_cfg.max_iters=2",), "coco/AP"),
        ("mmpose", "my_recipe", ("labels=my-fish", "train_cfg.max_iters=1"), "fish/AP"),
    ],
)
def test_example_config_trains_and_validates(project, monkeypatch, package, config, options, score):
    tool = Path(find_spec(package).origin).parent / ".mim" / "tools" / "train.py"
    command = [tool, EXAMPLES / f"{config}.py", "--cfg-options", *options]
    monkeypatch.chdir(project)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(sys, "argv", [*map(str, command), "model.backbone.pretrained=False"])
    runpy.run_path(str(tool), run_name="__main__")
    work = project / "work_dirs" / config
    assert f"{score}:" in next(work.glob("*/*.log")).read_text()
    saved = torch.load((work / "last_checkpoint").read_text(), weights_only=False)
    assert any("backbone.network." in name for name in saved["state_dict"])
    assert any("momentum" in state for state in saved["optimizer"]["state"].values())
