"""Runs tables of experiments and writes their results. Repeat the command to resume."""

import logging
import sys
from argparse import ArgumentParser
from pathlib import Path

from experiment_tables.plan import plan_runs
from experiment_tables.results import write_tables
from experiment_tables.running import execute_runs
from mmengine.config import DictAction

from mmfish.errors import MmfishError


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument(
        "tables", nargs="*", type=Path, help="files or directories; omit to format existing results"
    )
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs", "tables"))
    parser.add_argument("--small", action="store_true", help="use the scaled-down settings")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--steps", type=int, help="training steps per run")
    budget.add_argument("--seconds", type=float, help="training time per run")
    parser.add_argument("--seeds", type=int, default=2, help="runs per row")
    parser.add_argument("--jobs", type=int, default=1, help="parallel runs; 0 uses this process")
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action=DictAction,
        default={},
        help="settings to override in every row, such as labels=PATH",
    )
    args = parser.parse_args()
    limits = {"train_cfg.max_iters": args.steps, "train_cfg.seconds": args.seconds}
    limits = {key: limit for key, limit in limits.items() if limit is not None}
    if min(args.seeds, args.jobs + 1, *limits.values()) <= 0:
        parser.error("--steps, --seconds and --seeds must be above 0, and --jobs at least 0.")
    logger = logging.getLogger("experiment_tables")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    failure_count = 0
    if args.tables:
        options = (*args.cfg_options.items(), *limits.items())
        runs = plan_runs(args.tables, args.small, args.seeds, options)
        failure_count = execute_runs(runs, args.work_dir, args.jobs)
    print(write_tables(args.work_dir))
    if failure_count:
        raise MmfishError(
            f"Runs failed: {failure_count}. Each has its error.txt in {args.work_dir}/runs."
        )


if __name__ == "__main__":
    try:
        main()
    except MmfishError as error:
        sys.exit(f"mmfish: {error}")
