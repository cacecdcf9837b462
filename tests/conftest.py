"""Shared fixtures. All data is rendered, and one small model is trained once."""

import json
import runpy
import shutil
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

from mmfish.extras import prepare_plugin
from mmfish.structures import Fish, Frame, LabelSet, Skeleton
from mmfish.synthetic import write_demo_set

ROOT = Path(__file__).parent.parent
SHAPES = {
    "side": {
        "snout": 0.5,
        "dorsal": 0.05 - 0.15j,
        "adipose": -0.25 - 0.07j,
        "tail": -0.5,
        "anal": -0.15 + 0.1j,
        "pectoral": 0.3 + 0.08j,
    },
    "top": {"head": 0.5, "left_fin": 0.25 - 0.14j, "tail": -0.5, "right_fin": 0.25 + 0.14j},
    "midline": {"head": 0.5, "neck": 0.2, "body": -0.15, "tail": -0.5},
}

HAS_TORCH = find_spec("torch") is not None
# A plain installation has no torch, and runs the remaining tests.
PLUGIN_TESTS = [
    *("codecs", "compat", "datasets", "engine", "evaluation", "models", "tools", "zero_shot"),
    *("apis/test_mask_models.py", "cli/test_top_down_models.py", "cli/test_train.py"),
    *("inference/test_graph.py", "inference/test_released_model.py", "test_docs.py"),
    *("training/test_configs_follow_labels.py", "training/test_species.py"),
    "training/test_model_writer.py",
]

if HAS_TORCH:
    prepare_plugin("The tests")
else:
    collect_ignore = PLUGIN_TESTS


@pytest.fixture(scope="session")
def make_labels():
    """Labels without images: one frame of bent, noisy fish about 100 px long."""

    def make_label_set(view="side", count=300, named=True, flanks=None, degrees=180, seed=0):
        random = np.random.default_rng(seed)
        mean = np.array(list(SHAPES[view].values()), complex)
        bends = random.normal(0, 0.02 if view == "side" else 0.08, (count, 1))
        shapes = mean + 1j * bends * (0.5 - mean.real) ** 2
        shapes += random.normal(0, 0.006, (*shapes.shape, 2)) @ (1, 1j)
        if (flanks or (2 if view == "side" else 1)) == 2:
            shapes[::2] = shapes[::2].conj()
        rotations = np.exp(1j * np.radians(random.uniform(-degrees, degrees, (count, 1))))
        positions = random.uniform(100, 900, (count, 1, 2)) @ (1, 1j)
        points = positions + random.uniform(80, 120, (count, 1)) * rotations * shapes
        fish = Fish.create(np.stack([points.real, points.imag], axis=-1))
        skeleton = Skeleton(tuple(SHAPES[view])) if named else Skeleton.create_unnamed(len(mean))
        return LabelSet(Path("made"), skeleton, [Frame(Path("made.png"), 1000, 1000, fish, 1)])

    return make_label_set


@pytest.fixture(scope="session")
def demo_set(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo_set")
    write_demo_set(directory, "top", train=60, val=20)
    return directory


@pytest.fixture(scope="session")
def run_tool():
    """Runs a script of tools/, or any other, in this process."""
    pytest.importorskip("torch")

    def run_script(script, *arguments):
        time.sleep(1 - time.time() % 1)  # MMEngine names each run by its start time in seconds
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", [str(script), *map(str, arguments)])
            patch.chdir(ROOT)
            runpy.run_path(str(ROOT / "tools" / script), run_name="__main__")

    return run_script


@pytest.fixture(scope="session")
def checkpoint(demo_set, run_tool, tmp_path_factory, worker_id):
    """The default model after 400 steps. Parallel workers share one training run."""
    base = tmp_path_factory.getbasetemp()
    directory = (base if worker_id == "master" else base.parent) / "checkpoint"
    options = "--cfg-options", f"labels={demo_set}", "train_cfg.max_iters=400"
    with FileLock(directory.with_suffix(".lock")):
        if not (directory / "iter_400.pth").exists():
            run_tool("train.py", "configs/anchor_fish_pico.py", "--work-dir", directory, *options)
    return directory / "iter_400.pth"


@pytest.fixture(scope="session")
def keypoint_model(checkpoint, demo_set, tmp_path_factory):
    from mmfish.apis.export import export

    directory = tmp_path_factory.mktemp("exported") / "model"
    export(ROOT / "configs" / "anchor_fish_pico.py", checkpoint, directory, val=demo_set)
    return directory


@pytest.fixture(scope="session")
def export_mask_model():
    """Exports an untrained model after calling `prepare` on it. Returns it and its directory."""
    torch = pytest.importorskip("torch")

    from mmfish.apis.export import export
    from mmfish.engine.configs import get_packaged_config, load_config
    from mmfish.inference.mask_predictor import MaskDatasetStats
    from mmfish.registry import MODELS

    def export_model(directory, name, prepare=lambda model: None, **changes):
        config = load_config(get_packaged_config(name))
        config.model.update(changes)
        config.dump(directory / "config.py")
        model = MODELS.build(config.model).eval()
        model.adapt(MaskDatasetStats(640, 250, ("perch",)))
        with torch.no_grad():
            prepare(model)
        torch.save({"state_dict": model.state_dict()}, directory / "weights.pth")
        export(directory / "config.py", directory / "weights.pth", directory / "model")
        return model, directory / "model"

    return export_model


@pytest.fixture(scope="session")
def threshold_model(export_mask_model, tmp_path_factory):
    """A U-Net whose finest skip connection copies brightness, so that bright pixels are fish."""

    def set_weights(model):
        for weight in model.parameters():
            weight.zero_()
        for block in (model.encoders[0], model.decoders[0], model.head):
            for layer in block[:6:2]:
                middle = layer.kernel_size[0] // 2
                layer.weight[0, 0, middle, middle] = 1
        model.head[-1].weight *= 20
        model.head[-1].bias -= 10

    directory = tmp_path_factory.mktemp("threshold")
    return export_mask_model(directory, "dilated_unet", set_weights, channels=2)[1]


@pytest.fixture
def run_mmfish(monkeypatch, capsys):
    """Runs the command in this process, and gives its exit code, stdout and stderr."""
    from mmfish.cli.app import main

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["mmfish", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run_command


@pytest.fixture(scope="session")
def browser():
    """The system's Chromium, through Playwright."""
    names = "chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        pytest.skip("needs Chromium or Chrome on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def write_boxes(tmp_path):
    """Write (T, N) complex centers, NaN where undetected, as COCO boxes of 40x10 without images."""

    def write(centers, categories=0):
        centers = np.asarray(centers, complex)
        categories = np.broadcast_to(categories, centers.shape)
        images = [
            {"id": index, "file_name": f"{index}.png", "width": 800, "height": 600}
            for index in range(len(centers))
        ]
        annotations = [
            {
                "image_id": index,
                "category_id": int(categories[index, column]) + 1,
                "track_id": column + 1,
                "bbox": [centers[index, column].real - 20, centers[index, column].imag - 5, 40, 10],
            }
            for index, column in np.argwhere(np.isfinite(centers)).tolist()
        ]
        names = [{"id": i, "name": name} for i, name in enumerate(("cod", "=ling", "absent"), 1)]
        content = {"images": images, "annotations": annotations, "categories": names}
        (tmp_path / "boxes.json").write_text(json.dumps(content))
        return tmp_path / "boxes.json"

    return write
