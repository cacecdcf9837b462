"""Executes one run: trains with MMEngine's Runner, then tests and benchmarks the model."""

import io
import time
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.runner import Runner
from mmengine.utils import import_modules_from_strings
from torch.utils.flop_counter import FlopCounterMode

from experiment_tables.plan import COST_METRICS, Run
from experiment_tables.results import Record

# The number of timed repetitions, of which the median is reported.
TIMING_REPETITIONS = 5


def train_and_test(run: Run, run_directory: Path, worker_index: int) -> Record:
    """Resume from the last checkpoint in `run_directory`. `worker_index` selects the GPU."""
    start = time.monotonic()
    # Workers are spawned, but MMEngine sets their data loaders to fork.
    warnings.filterwarnings("ignore", "Multi-processing start method")
    # Formatting the config, which the runner does at its start and at each checkpoint, is slow.
    config = Config(run.config, format_python_code=False)
    import_modules_from_strings(**config.get("custom_imports", {"imports": None}))
    config.update(work_dir=str(run_directory), resume=True, experiment_name=f"{run.key}_{start}")
    config.val_cfg = config.val_dataloader = config.val_evaluator = None
    if (run_directory / "last_checkpoint").exists():
        config.load_from = None
    else:
        config.resume = False
    device = get_device()
    if device == "cuda":
        torch.cuda.set_device(worker_index % torch.cuda.device_count())
        device = torch.cuda.get_device_name()
    with redirect_stdout(io.StringIO()):  # the run directory has the log
        runner = Runner.from_cfg(config)
        runner.train()
        scores = runner.test_loop.run() if run.metrics - COST_METRICS else {}
        metrics = {
            name: value if isinstance(value, int) else float(value)
            for name, value in scores.items()
        }
        if run.metrics & COST_METRICS:
            metrics |= measure_cost(runner.model, next(iter(runner.test_dataloader)))
    seconds = round(time.monotonic() - start, 1)
    return {"metrics": metrics, "steps": runner.iter, "seconds": seconds, "device": device}


@torch.no_grad()
def measure_cost(model: Any, batch: Any) -> dict[str, float]:
    """Return the parameter count, GFLOPs and ms of `test_step`. A multiply-add is 2 FLOPs."""
    model.eval()
    with FlopCounterMode(display=False) as counter:
        model.test_step(batch)
    durations = []
    for _ in range(TIMING_REPETITIONS):
        start = time.perf_counter()
        model.test_step(batch)
        if get_device() == "cuda":
            torch.cuda.synchronize()
        durations.append(time.perf_counter() - start)
    return {
        "parameters": sum(weights.numel() for weights in model.parameters()),
        "GFLOPs": counter.get_total_flops() / 1e9,
        "ms": 1000 * median(durations),
    }
