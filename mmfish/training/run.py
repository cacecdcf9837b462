"""Fills in a packaged config for `mmfish train`, and runs it with MMEngine's Runner."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from mmengine.config import Config
from mmengine.runner import Runner

from mmfish.compat.torch_versions import use_device
from mmfish.engine.configs import get_packaged_config, load_checkpoint, load_config
from mmfish.engine.export import WEIGHTS, ModelParts, export_model_parts
from mmfish.engine.time_budget_hook import TimeBudgetHook
from mmfish.errors import MmfishError
from mmfish.inference.model_directory import ModelDirectory
from mmfish.progress import show_progress
from mmfish.structures import LabelSet
from mmfish.training.budget import CURVE_FRAMES
from mmfish.visualization.plots import Curves

logger = logging.getLogger(__name__)

# All chosen empirically.
GPU_BATCH_FACTOR = 4  # a GPU takes as long for the CPU's batch as for this multiple of it
MAX_WHOLE_FRAME_BATCH = 2  # the papers' recipes train on whole frames, and keep their batch size
MAX_DATA_WORKERS = 12
MAX_REPLICAS = 2  # each further one would delay every gradient by another step
MIN_LOADED_FRACTION = 0.8  # of the model's tensors; fewer means that `init` is another network


class TrainingRun:
    """Builds the model for the labels, so that invalid options fail before anything is written.

    Args:
        config_name: A packaged config.
        splits: The training and validation labels.
        prior_options: Overrides of the dataset statistics.
        init: A model whose weights start the run.
        pretrained: Without `init`, start backbones from ImageNet weights.
        device: "cpu", "cuda" or "auto".
        amp: Use mixed precision, which needs a GPU.
        seed: Of the initialization and the augmentation.
    """

    def __init__(
        self,
        config_name: str,
        splits: tuple[LabelSet, LabelSet],
        prior_options: dict[str, Any],
        *,
        init: ModelDirectory | None,
        pretrained: bool,
        device: str,
        amp: bool,
        seed: int,
    ) -> None:
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        if (device == "cuda" and not torch.cuda.is_available()) or (amp and device == "cpu"):
            raise MmfishError(
                'device="cuda" (--device) and amp=True (--amp) need an NVIDIA GPU that torch can '
                "use."
            )
        use_device(device)
        self._log_directory = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        # The runner formats its config at the start and at each checkpoint, which takes 0.15 s.
        packaged = load_config(get_packaged_config(config_name))
        config = Config(packaged.to_dict(), format_python_code=False)
        config.update(work_dir=self._log_directory.name, log_level="ERROR")
        # Runs of one name that start in the same second would share MMEngine's global state.
        config.experiment_name = Path(self._log_directory.name).name
        config.randomness.seed = seed
        config.default_hooks.update(checkpoint=None, logger=None)
        config.train_cfg.val_interval = 10**9
        config.train_dataloader.dataset.prior.update(prior_options)
        if init or not pretrained:
            _disable_pretraining(config.model)
        if amp:
            config.optim_wrapper.type = "AmpOptimWrapper"
        configure_for_device(config, device)

        self._runner = runner = Runner.from_cfg(config)
        runner.message_hub.update_info("labels", splits[0], resumed=False)
        runner.message_hub.update_info(
            "val_labels", splits[1].sample_frames(CURVE_FRAMES), resumed=False
        )
        # Accessing the dataloader builds the loop, which adapts the model to the labels.
        for line in runner.train_dataloader.dataset.prior.format_summary():
            logger.info("%s", line)
        logger.info("device: %s", device)
        self._initial_weights = select_initial_weights(runner.model, init) if init else {}

    def train_model(
        self, checkpoint_path: Path, get_seconds: Callable[[float], float]
    ) -> tuple[ModelParts, Curves]:
        """Train and export, resuming from `checkpoint_path` if it exists.

        Args:
            checkpoint_path: Where progress is saved.
            get_seconds: See `TimeBudgetHook`.
        """
        runner = self._runner
        if checkpoint_path.exists():
            fraction = load_checkpoint(checkpoint_path)["message_hub"]["runtime_info"]["progress"]
            logger.info("resuming at %.0f%%", 100 * fraction)
            runner._resume, runner._load_from = True, str(checkpoint_path)
        with self._log_directory, show_progress("Training") as report_progress:
            hook = TimeBudgetHook(
                checkpoint_path,
                self._initial_weights,
                get_seconds,
                lambda fraction, loss: report_progress(fraction, f"loss {loss:.2f}"),
            )
            runner.register_hook(hook)
            model = runner.train()
        for problem in runner.train_dataloader.dataset.unreadable.values():
            logger.warning("left out: %s", problem)
        logger.info("steps: %d", runner.iter)
        return export_model_parts(model, runner.cfg), runner.message_hub.get_info("curves")


def configure_for_device(config: Config, device: str) -> None:
    """Set the loader and the loop of `config` to keep `device`, "cpu" or "cuda", busy."""
    loader = config.train_dataloader
    trains_on_crops = loader.batch_size > MAX_WHOLE_FRAME_BATCH
    if device == "cuda":
        loader.update(num_workers=min((os.cpu_count() or 1) - 1, MAX_DATA_WORKERS), pin_memory=True)
        if trains_on_crops:
            loader.batch_size *= GPU_BATCH_FACTOR
    elif trains_on_crops:
        config.train_cfg.replicas = min(torch.get_num_threads(), MAX_REPLICAS)


def select_initial_weights(model: torch.nn.Module, init: ModelDirectory) -> dict[str, torch.Tensor]:
    """Return the tensors of `init` that fit `model` by name and shape, and log all other layers.

    The output layers depend on the skeleton and the species, and do not fit if those changed.
    """
    # The extra state holds dataset statistics, which always come from the current labels.
    stored, expected = (
        {key: tensor for key, tensor in state.items() if not key.endswith("_extra_state")}
        for state in (safetensors.torch.load(init.read_file(WEIGHTS)), model.state_dict())
    )
    weights = {
        key: tensor
        for key, tensor in stored.items()
        if key in expected and tensor.shape == expected[key].shape
    }
    if len(weights) < MIN_LOADED_FRACTION * len(expected):
        raise MmfishError(
            f"{init.path} is another network than this model: only {len(weights)} of "
            f"{len(expected)} tensors fit. Pass the model (--model) that it was trained as."
        )
    if new_layers := _format_layer_names(expected.keys() - weights.keys()):
        logger.warning("init: not loaded, since missing or of another shape: %s", new_layers)
    if unused_layers := _format_layer_names(stored.keys() - expected.keys()):
        logger.warning("init: not loaded, since this model has no such layer: %s", unused_layers)
    if not new_layers and not unused_layers:
        logger.info("init: loaded every layer of %s", init.path)
    return weights


def _format_layer_names(keys: Iterable[str]) -> str:
    return ", ".join(sorted({key.rpartition(".")[0] or key for key in keys}))


def _disable_pretraining(config: dict[str, Any]) -> None:
    if config.get("type") == "mmfish.TimmBackbone":
        config["pretrained"] = False
    for value in config.values():
        if isinstance(value, dict):
            _disable_pretraining(value)
