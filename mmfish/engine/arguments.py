"""The flags that tools/train.py and tools/test.py share, which are those of MMPose's tools."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from mmengine.config import Config, DictAction
from mmengine.runner import Runner

from mmfish.compat.distributed import allow_cpu_ranks
from mmfish.engine.configs import load_config
from mmfish.errors import MmfishError


def build_argument_parser(description: str) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument("config", help="a config file")
    parser.add_argument("--work-dir", help="where logs and checkpoints go")
    parser.add_argument("--show-dir", help="save drawings of the predictions here")
    parser.add_argument("--show", action="store_true", help="show them in a window")
    parser.add_argument("--interval", type=int, default=1, help="draw every n-th image")
    parser.add_argument("--wait-time", type=float, default=1, help="seconds to show each")
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action=DictAction,
        default={},
        help="settings to override, such as labels=PATH",
    )
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    parser.add_argument("--local_rank", "--local-rank", type=int, default=0)
    return parser


def build_config(args: Namespace, drawing_hook: str = "visualization") -> Config:
    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    config = load_config(Path(args.config))
    config.launcher = args.launcher
    default_dir = str(Path("work_dirs", Path(args.config).stem))
    config.work_dir = args.work_dir or config.get("work_dir") or default_dir
    if args.show or args.show_dir or drawing_hook != "visualization":
        if drawing_hook not in config.get("default_hooks", {}):
            raise MmfishError(f"{args.config} has no default_hooks.{drawing_hook} to draw with.")
        config.default_hooks[drawing_hook].update(
            enable=True,
            show=args.show,
            out_dir=args.show_dir,
            interval=args.interval,
            wait_time=args.wait_time,
        )
    config.merge_from_dict(args.cfg_options)
    return config


def build_runner(config: Config) -> Runner:
    allow_cpu_ranks(config)
    try:
        return Runner.from_cfg(config)
    except (KeyError, TypeError, ValueError) as error:
        raise MmfishError(f"The config cannot be built: {error}") from error


def run_tool(main: Callable[[], None]) -> None:
    try:
        main()
    except (MmfishError, FileNotFoundError) as error:
        sys.exit(f"mmfish: {error}")
