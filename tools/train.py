"""Trains a config. The flags are those of MMPose's tools/train.py."""

from mmfish.extras import configure_openmp, speed_up_imports

configure_openmp()
with speed_up_imports():
    from mmengine.device import get_device

    from mmfish.engine.arguments import build_argument_parser, build_config, build_runner, run_tool


def main() -> None:
    parser = build_argument_parser("Train a model")
    parser.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        help="checkpoint path; default: the latest in --work-dir",
    )
    parser.add_argument("--amp", action="store_true", help="use mixed precision")
    parser.add_argument(
        "--no-validate", action="store_true", help="skip validation during training"
    )
    parser.add_argument(
        "--auto-scale-lr", action="store_true", help="scale the learning rate by the batch size"
    )
    args = parser.parse_args()
    config = build_config(args)
    if args.no_validate:
        config.val_cfg = config.val_dataloader = config.val_evaluator = None
    if args.amp:
        if get_device() == "cpu":
            parser.error("--amp needs a GPU.")
        config.optim_wrapper.type = "AmpOptimWrapper"
    if args.resume:
        config.resume, config.load_from = True, None if args.resume == "auto" else args.resume
    if args.auto_scale_lr:
        config.auto_scale_lr.enable = True
    build_runner(config).train()


if __name__ == "__main__":
    run_tool(main)
