"""Finds and reads configs and checkpoints, with errors that name the cause."""

import pickle
import re
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config

from mmfish.compat.mmpose_support import require_mmpose
from mmfish.config_paths import config_path
from mmfish.errors import MmfishError


def get_packaged_config(name: str) -> Path:
    return Path(config_path(name))


def load_config(path: Path) -> Config:
    if not path.is_file():
        raise MmfishError(f"The config {path} does not exist.")
    try:
        config = Config.fromfile(path)
    except Exception as error:  # a config is a program, and can fail in any way
        if "mmpose" in str(error):
            require_mmpose(f"The config {path}")
        raise MmfishError(f"Cannot read the config {path}: {error}") from error
    if "model" not in config:
        raise MmfishError(f"The config {path} has no `model`.")
    if re.search(r"""['"]mmpose[.'"]""", repr(config.to_dict())):
        require_mmpose(f"The config {path}")
    return config


def load_checkpoint(path: Path) -> dict[str, Any]:
    """Tensors and plain values only: MMEngine's own loader would run any code in the file."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise MmfishError(
            f"{path} is damaged, or holds more than weights and so could run code. Checkpoints "
            "saved with mmfish.SafeCheckpointHook, which mmfish's configs have, can be loaded."
        ) from error
    # MMEngine runs a checkpoint's "config" as Python when it resumes.
    if not isinstance(checkpoint, dict) or "config" in checkpoint.get("meta", {}):
        raise MmfishError(f"{path} is not a checkpoint of tools/train.py.")
    return checkpoint
