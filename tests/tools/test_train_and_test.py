import json
import pickle
from pathlib import Path

import mmpose
import pytest
import torch

from mmfish.engine.configs import load_checkpoint
from mmfish.errors import MmfishError
from mmfish.synthetic import write_demo_set

PICO, VGG = "configs/anchor_fish_pico.py", "configs/anchor_fish_vgg16.py"
MMPOSE_TOOLS = Path(mmpose.__file__).parent / ".mim" / "tools"
SMALL_VGG = (
    "model.backbone.pretrained=False",
    "train_dataloader.dataset.prior.fish_pixels=32",
)


def read_stats(checkpoint):
    return json.loads(load_checkpoint(checkpoint)["state_dict"]["_extra_state"].numpy().tobytes())


@pytest.fixture(scope="module")
def side_set(tmp_path_factory):
    directory = tmp_path_factory.mktemp("side")
    write_demo_set(directory, "side", train=6, val=2)
    return directory


def test_default_config_learns_and_export_preserves_ap(
    run_tool, checkpoint, keypoint_model, demo_set, tmp_path
):
    outputs = (
        "--out",
        tmp_path / "m.json",
        "--dump",
        tmp_path / "p.pkl",
        "--show-dir",
        tmp_path / "s",
    )
    data = "--cfg-options", f"val_labels={demo_set / 'val.json'}"
    run_tool("test.py", PICO, checkpoint, "--work-dir", tmp_path, *outputs, *data)
    metrics = json.loads((tmp_path / "m.json").read_text())
    assert metrics["fish/AP50"] > 0.75
    assert metrics["fish/valid_shapes"] >= 0.99
    exported = json.loads((keypoint_model / "metrics.json").read_text())
    assert exported["AP"] == pytest.approx(metrics["fish/AP"], abs=0.005)
    assert len(list((tmp_path / "s").iterdir())) == 20
    assert len(pickle.loads((tmp_path / "p.pkl").read_bytes())) == 20


@pytest.mark.parametrize(
    ("tools", "config", "options"),
    [(Path(), VGG, SMALL_VGG), (Path(), PICO, ()), (MMPOSE_TOOLS, PICO, ())],
    ids=["vgg16", "nano", "mmpose"],
)
def test_train_resume_and_test(run_tool, side_set, tmp_path, tools, config, options):
    common = "--work-dir", tmp_path, "--cfg-options", f"labels={side_set}", *options
    run_tool(tools / "train.py", config, *common, "train_cfg.max_iters=2")
    run_tool(tools / "train.py", config, "--resume", *common, "train_cfg.max_iters=4")
    first, last = (load_checkpoint(tmp_path / f"iter_{step}.pth") for step in (2, 4))
    assert len(read_stats(tmp_path / "iter_4.pth")["shape"]["mean"]) == 7
    steps = [value for key, value in last["state_dict"].items() if "batches_tracked" in key][-1]
    assert steps == 4
    key = "detector.head.regress.weight"
    assert not torch.equal(first["state_dict"][key], last["state_dict"][key])
    assert all(weights.isfinite().all() for weights in last["state_dict"].values())
    run_tool(
        tools / "test.py", config, tmp_path / "iter_4.pth", "--out", tmp_path / "m.json", *common
    )
    assert "fish/AP" in json.loads((tmp_path / "m.json").read_text())


def test_papers_head_and_losses_learn(run_tool, demo_set, tmp_path):
    config = tmp_path / "small.py"
    config.write_text(
        f"_base_ = [{str(Path(__file__).parents[2] / VGG)!r}]\n"
        "model = dict(backbone=dict(name='mobilenetv4_conv_small.e2400_r224_in1k'),\n"
        "    neck=[dict(type='mmdet.FPN', in_channels=[64, 96], out_channels=64, num_outs=2),\n"
        "          dict(type='mmfish.ContextModules', channels=64, num_levels=2)],\n"
        "    head=dict(in_channels=64))\n"
        "optim_wrapper = dict(optimizer=dict(_delete_=True, type='mmfish.Muon', lr=0.006))\n"
    )
    crops = "train_dataloader.dataset.pipeline.0"
    options = f"labels={demo_set}", "train_dataloader.dataset.prior.fish_pixels=56"
    common = "--work-dir", tmp_path, "--cfg-options", *options
    budget = "train_cfg.max_iters=350", "train_dataloader.batch_size=6", f"{crops}.size=128"
    run_tool("train.py", config, "--no-validate", *common, *budget, f"{crops}.degrees=180")
    # The method is known to be imprecise, and this is a short run: hence the wide sigma.
    scoring = "--out", tmp_path / "m.json", *common, "test_evaluator.sigma=0.2"
    run_tool("test.py", config, tmp_path / "iter_350.pth", *scoring)
    assert json.loads((tmp_path / "m.json").read_text())["fish/AP50"] > 0.2


def test_missing_labels_use_demo_set_with_warning(run_tool, tmp_path):
    options = "--no-validate", "--cfg-options", "train_cfg.max_iters=1"
    run_tool("train.py", PICO, "--work-dir", tmp_path, *options)
    assert "demo fish" in next(tmp_path.glob("*/*.log")).read_text()


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("labels=nowhere.json", "nowhere.json"),
        ("labels=", "one file or directory"),
        ("lables=fish.json", "lables='fish.json'"),
        ("data_root=fish", "labels=PATH"),
        ("train_dataloader.dataset.ann_file=fish.json", "labels=PATH"),
        ("val_labels=fish.json", "nothing to train on"),
        ("labels=pyproject.toml", "pyproject.toml"),
    ],
)
def test_invalid_labels_do_not_fall_back_to_demo(run_tool, tmp_path, option, cause):
    with pytest.raises(SystemExit, match=cause):
        run_tool("train.py", PICO, "--work-dir", tmp_path, "--cfg-options", option)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("model = dict(", "Cannot read the config.*bad.py"),
        ("x = 1", "has no `model`"),
        ("model = dict(type='mmfish.AnchorFsh')", "mmfish: .*AnchorFsh"),
        ("model = dict(type='mmfish.AnchorFish', bakbone=1)", "mmfish: .*bakbone"),
    ],
)
def test_invalid_config_reports_cause(run_tool, tmp_path, text, cause):
    (tmp_path / "bad.py").write_text(text)
    with pytest.raises(SystemExit, match=cause):
        run_tool("train.py", tmp_path / "bad.py", "--work-dir", tmp_path)


def test_skeleton_mismatch_reports_both_counts(run_tool, checkpoint, side_set, tmp_path):
    data = "--work-dir", tmp_path, "--cfg-options", f"labels={side_set}"
    with pytest.raises(SystemExit, match=r"7 points.*6 are expected"):
        run_tool("test.py", PICO, checkpoint, *data)


def test_checkpoint_with_pickled_object_is_rejected(tmp_path):
    torch.save({"state_dict": {}, "extra": Path("object")}, tmp_path / "odd.pth")
    with pytest.raises(MmfishError, match="could run code"):
        load_checkpoint(tmp_path / "odd.pth")
