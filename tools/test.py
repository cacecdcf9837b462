"""Evaluates a checkpoint. The flags are those of MMPose's tools/test.py."""

from mmfish.extras import configure_openmp, speed_up_imports

configure_openmp()
with speed_up_imports():
    from mmengine import dist, dump

    from mmfish.engine.arguments import build_argument_parser, build_config, build_runner, run_tool


def main() -> None:
    parser = build_argument_parser("Evaluate a checkpoint")
    parser.add_argument("checkpoint", help="a checkpoint of tools/train.py")
    parser.add_argument("--out", help="save the metrics to this file")
    parser.add_argument("--dump", help="save the predictions to this .pkl file")
    parser.add_argument("--badcase", action="store_true", help="visualize images with large errors")
    args = parser.parse_args()
    config = build_config(args, "badcase" if args.badcase else "visualization")
    config.load_from = args.checkpoint
    if args.dump:
        metrics = config.test_evaluator
        metrics = list(metrics) if isinstance(metrics, list | tuple) else [metrics]
        config.test_evaluator = [*metrics, {"type": "DumpResults", "out_file_path": args.dump}]
    results = build_runner(config).test()
    if args.out and dist.is_main_process():
        dump(results, args.out)


if __name__ == "__main__":
    run_tool(main)
