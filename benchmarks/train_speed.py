"""Measures training steps per second, on an idle machine and with half of one core taken.

It runs tools/train.py of this clone, with the replicas that `mmfish train` uses and without them,
and that of a baseline clone.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
LOAD_PERIOD_SECONDS = 0.02


def occupy_half_a_core() -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    start, cpu_start = time.monotonic(), time.process_time()
    while True:
        if time.process_time() - cpu_start > (time.monotonic() - start) / 2:
            time.sleep(LOAD_PERIOD_SECONDS / 2)


def measure_step_rate(clone: Path, python: str, args: argparse.Namespace, *options: str) -> float:
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    # As `mmfish train` sets them, in every version.
    environment |= {"OPENBLAS_NUM_THREADS": "1", "GOMP_SPINCOUNT": "10000"}
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(
            [
                *(python, "-Wignore", "tools/train.py", f"configs/{args.model}.py"),
                *("--no-validate", "--work-dir", directory, "--cfg-options", *options),
                *(f"labels={args.labels.resolve()}", f"train_cfg.seconds={args.seconds}"),
            ],
            cwd=clone,
            env=environment | {"PYTHONPATH": str(clone.resolve())},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        checkpoints = Path(directory).glob("iter_*.pth")
        return max(int(path.stem.removeprefix("iter_")) for path in checkpoints) / args.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--model", default="anchor_fish_pico")
    parser.add_argument("--seconds", type=float, default=12, help="of training, per measurement")
    parser.add_argument("--baseline", type=Path, help="a clone with its environment in .venv")
    parser.add_argument("--baseline-model", default="anchor_fish_nano", help="its config")
    args = parser.parse_args()
    variants: dict[str, tuple[Any, ...]] = {
        "two replicas": (ROOT, sys.executable, args, "train_cfg.replicas=2"),
        "one replica": (ROOT, sys.executable, args),
    }
    if args.baseline:
        python = args.baseline.resolve() / ".venv" / "bin" / "python"
        baseline_args = argparse.Namespace(**vars(args) | {"model": args.baseline_model})
        variants["baseline"] = args.baseline, str(python), baseline_args
    for name, arguments in variants.items():
        idle_rate = measure_step_rate(*arguments)
        load = multiprocessing.Process(target=occupy_half_a_core, daemon=True)
        load.start()
        loaded_rate = measure_step_rate(*arguments)
        load.terminate()
        print(
            f"{name}: {idle_rate:.1f} steps/s idle, {loaded_rate:.1f} with half a core taken "
            f"({loaded_rate / idle_rate - 1:+.0%})",
            flush=True,
        )


if __name__ == "__main__":
    main()
