"""Runs MMEngine's launchers and DDP wrapper, which assume CUDA, on CPUs."""

from unittest.mock import patch

from mmengine import dist
from mmengine.config import Config
from mmengine.device import get_device


def allow_cpu_ranks(config: Config) -> None:
    """Initialize a gloo process group, which the runner then uses instead of its own."""
    if config.get("launcher", "none") == "none" or get_device() != "cpu":
        return
    options = {**config.get("env_cfg", {}).get("dist_cfg", {}), "backend": "gloo"}
    if not dist.is_distributed():
        with patch("torch.cuda.set_device"):
            dist.init_dist(config.launcher, **options)
    find_unused = config.get("find_unused_parameters", False)
    defaults = {"broadcast_buffers": False, "find_unused_parameters": find_unused}
    config.model_wrapper_cfg = {**(config.get("model_wrapper_cfg") or defaults), "device_ids": None}
