"""Each model family trains: in mixed precision, with the settings for a GPU, and on two ranks."""

import copy
import json
import os
import pickle
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper
from mmengine.runner import Runner
from torch import nn

import mmfish
from mmfish.synthetic import write_demo_set
from mmfish.training.run import configure_for_device

TOOLS = Path(__file__).parents[2] / "tools"
PRIOR, STEP = "train_dataloader.dataset.prior", "train_dataloader.dataset.pipeline.0"
MOBILENET = {"name": "mobilenetv4_conv_small.e2400_r224_in1k"}
NARROW_NECK = {"in_channels": (32, 64, 96), "channels": 16}
SMALL_FISH = {f"{PRIOR}.fish_pixels": 24, f"{STEP}.size": 64}
# Each family's config, and what makes it small.
FAMILIES = {
    "anchor_fish_pico": {},
    "fish_detector_nano": {},
    "anchor_fish/retinaface": SMALL_FISH
    | {"model.backbone": MOBILENET, "model.neck.0.in_channels": [64, 96]}
    | {"model.test_cfg.candidate_score": 0.5},
    "fish_unet_nano": {f"{STEP}.size": (64, 32), "model.patch_size": (64, 32)}
    | {f"{PRIOR}.fish_pixels": 24},
    "dilated_unet": {"model.channels": 4, f"{PRIOR}.photo_side": 64, f"{STEP}.size": (64, 64)},
    "rotated_topdown": SMALL_FISH | {f"{PRIOR}.crop_size": 48},
    "centroid_topdown": SMALL_FISH
    | {f"model.{stage}backbone": MOBILENET for stage in ("", "detector.")}
    | {f"model.{stage}neck": NARROW_NECK for stage in ("", "detector.")}
    | {f"{PRIOR}.crop_size": 48},
    "rotated_box/pose/deeppose": {f"{PRIOR}.crop_size": (64, 64)}
    | {"model.backbone": {"side": 64, "width": 0.125}},
    "r_yolo": SMALL_FISH,
    "rotated_box/detect/upright_centernet": SMALL_FISH,
}
# These baselines build their targets with MMPose, MMRotate or MMDetection, which read values back.
SYNCHRONIZING_FAMILIES = (
    "rotated_box/pose/deeppose",
    "r_yolo",
    "rotated_box/detect/upright_centernet",
)
# A rank trains every family in one process, since importing takes longer than they do.
RANK = """
import os, runpy, sys
from mmengine import Config, dump
from mmengine.hooks import Hook
from mmfish.registry import HOOKS
from mmfish.shape.pca import PrincipalComponents

# Two fits round differently now and then. Here they always do.
if os.environ["SLURM_PROCID"] == "1":
    fit = PrincipalComponents.fit
    PrincipalComponents.fit = lambda vectors: fit(vectors + 1e-12)

@HOOKS.register_module()
class RecordStateHook(Hook):
    def after_val_epoch(self, runner, metrics):
        model = runner.model.module
        sums = [float(weights.detach().double().sum()) for weights in model.parameters()]
        seen = {"metrics": metrics, "weights": sums, "prior": model.prior.to_dict()}
        dump(seen, f"{runner.work_dir}/rank{runner.rank}.json")

Config.pretty_text = ""  # formatting it for the log takes longer than the steps
tool, *configs = sys.argv[1:]
for config in configs:
    sys.argv = [tool, config, "--launcher", "slurm"]
    runpy.run_path(tool, run_name="__main__")
"""


def disable_pretrained(part):
    if isinstance(part, dict):
        if part.get("type") == "mmfish.TimmBackbone":
            part["pretrained"] = False
        for inner in part.values():
            disable_pretrained(inner)


@pytest.fixture(scope="module")
def configs(tmp_path_factory):
    directory, created = tmp_path_factory.mktemp("families"), {}
    # An odd number to validate on, which two ranks cannot share evenly.
    write_demo_set(directory / "fish", "top", train=4, val=3)
    for name, options in FAMILIES.items():
        config = Config(
            Config.fromfile(mmfish.config_path(name)).to_dict(), format_python_code=False
        )
        config.merge_from_dict({"train_dataloader.batch_size": 2, "train_cfg.max_iters": 2})
        config.merge_from_dict(options)
        config.update(labels=str(directory / "fish"), work_dir=str(directory / Path(name).name))
        disable_pretrained(config.model)
        if "mmrotate." not in repr(config.model) or find_spec("mmrotate"):
            created[name] = config
    return created


@pytest.mark.parametrize("family", FAMILIES)
def test_step_in_mixed_precision_is_finite(configs, family):
    if family not in configs:
        pytest.skip("needs MMRotate")
    runner = Runner.from_cfg(configs[family])
    batch = next(iter(runner.train_dataloader))
    model = runner.model
    model.init_weights()
    with torch.autocast(next(model.parameters()).device.type):
        losses = model(**model.data_preprocessor(batch, True), mode="loss")
    loss = model.parse_losses(losses)[0]
    loss.backward()
    gradients = [weights.grad for weights in model.parameters() if weights.requires_grad]
    assert 0 < loss < torch.inf
    assert all(gradient.isfinite().all() for gradient in gradients)
    assert any(gradient.any() for gradient in gradients)


@pytest.mark.parametrize("family", FAMILIES)
def test_step_on_simulated_gpu_matches_cpu(configs, family, simulate_gpu):
    if family not in configs:
        pytest.skip("needs MMRotate")
    runner = Runner.from_cfg(configs[family])
    batch = next(iter(runner.train_dataloader))
    # A batch has one tensor, since each tensor from a loader worker holds a file descriptor.
    assert torch.is_tensor(batch["inputs"])
    assert b"torch" not in pickle.dumps(batch["data_samples"])
    runner.model.init_weights()

    def run_step(model):
        torch.manual_seed(0)
        optimizer = build_optim_wrapper(model, {"optimizer": runner.cfg.optim_wrapper.optimizer})
        return model.train_step(batch, optimizer)["loss"].detach()

    expected = run_step(copy.deepcopy(runner.model))
    model, _ = simulate_gpu(lambda device: nn.Module.to(runner.model, device))
    loss, synchronizations = simulate_gpu(lambda _: run_step(model))
    assert float(loss) == pytest.approx(float(expected), rel=1e-3)
    assert not synchronizations or family in SYNCHRONIZING_FAMILIES, synchronizations


# One family for each layout of a data sample.
@pytest.mark.parametrize(
    "family", ["anchor_fish_pico", "fish_detector_nano", "fish_unet_nano", "rotated_topdown"]
)
def test_gpu_loader_fits_in_1024_file_descriptors(configs, family, monkeypatch):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    config = copy.deepcopy(configs[family])
    packaged = Config.fromfile(mmfish.config_path(family))
    config.train_dataloader.batch_size = packaged.train_dataloader.batch_size
    config.update(val_cfg=None, val_dataloader=None, val_evaluator=None)
    config.default_hooks.checkpoint = None
    config.train_cfg.max_iters = 1
    configure_for_device(config, "cuda")
    runner = Runner.from_cfg(config)  # raises the limit to 4096
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        runner.train()
        with runner.train_loop.pause_loading():  # stops the workers
            loader = runner.train_dataloader
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (runner.iter, loader.num_workers, loader.pin_memory) == (1, 12, True)


def test_two_ranks_match_single_process(configs, checkpoint, demo_set, tmp_path):
    # Trained weights, so that the figures which are compared are not all zero.
    trained = {"load_from": str(checkpoint), "labels": str(demo_set)}
    configs["anchor_fish_pico"].merge_from_dict(trained | {"optim_wrapper.optimizer.lr": 1e-4})
    files = [tmp_path / f"{Path(name).name}.json" for name in configs]
    for file, config in zip(files, configs.values(), strict=True):
        hooks = [*config.to_dict()["custom_hooks"], {"type": "mmfish.RecordStateHook"}]
        file.write_text(json.dumps({**config.to_dict(), "custom_hooks": hooks}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    job = {"SLURM_NTASKS": "2", "SLURM_NODELIST": "localhost", "CUDA_VISIBLE_DEVICES": ""}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-Wignore", "-c", RANK, TOOLS / "train.py", *files],
            env={**os.environ, **rendezvous, **job, "OMP_NUM_THREADS": "1"}
            | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank},
        )
        for rank in "01"
    ]
    try:
        assert [rank.wait(timeout=1200) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    for name, config in configs.items():
        work = Path(config.work_dir)
        first, second = (json.loads((work / f"rank{rank}.json").read_text()) for rank in "01")
        assert first["prior"] == second["prior"], name
        assert first["weights"] == second["weights"], name
        config.load_from = str(work / "iter_2.pth")
        alone = Runner.from_cfg(config).test()
        shared = {key: first["metrics"][key] for key in alone}
        assert shared == pytest.approx(alone, abs=1e-3, nan_ok=True), name
        assert name != "anchor_fish_pico" or alone["fish/AP50"] > 0.3


@pytest.mark.parametrize(
    ("script", "tool"),
    [
        ("slurm_train.sh", "train.py my config.py --work-dir"),
        ("slurm_test.sh", "test.py my config.py"),
    ],
)
def test_slurm_scripts_request_one_task_per_gpu(tmp_path, script, tool):
    (tmp_path / "srun").write_text('#!/bin/sh\nprintf "%s\\n" "$@"')
    (tmp_path / "srun").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "GPUS": "16", "SRUN_ARGS": "-t 5"}
    command = ["bash", TOOLS / script, "part", "job", "my config.py", "last", "--show"]
    words = subprocess.check_output(command, env=env, text=True).splitlines()
    assert {"--ntasks=16", "--ntasks-per-node=8", "--gres=gpu:8", "-t", "my config.py"} < set(words)
    assert " ".join(words).endswith(f"{TOOLS}/{tool} last --show --launcher slurm")
