"""Times video and per-frame prediction beside an earlier release, FFmpeg and YOLO26n-pose."""

from __future__ import annotations

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

ROUND_COUNT = 5
THREAD_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"  # a user's shell has neither

# Runs under either release, so it uses only the public API. Each input line times the next frames.
FRAME_SERVER = """
import itertools, json, pathlib, sys, time, cv2, mmfish
model, labels = mmfish.load(sys.argv[1], runtime=sys.argv[3]), pathlib.Path(sys.argv[2])
names = [image["file_name"] for image in json.loads(labels.read_text())["images"]]
frames = itertools.cycle([cv2.imread(str(labels.parent / n))[..., ::-1].copy() for n in names])
for line in sys.stdin:
    seconds = []
    for frame in itertools.islice(frames, int(line)):
        start = time.perf_counter()
        model.predict(frame)
        seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds), flush=True)
"""
WARM_UP_FRAMES = 200  # by which `predict` has selected its runtime
TURN_COUNT, TURN_FRAMES = 24, 15  # short turns, since the speed of a shared machine drifts

Timer = Callable[[int], list[float]]  # returns the seconds of each of that many calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", help="the Python executable of the earlier release")
    parser.add_argument("--video", nargs=2, type=Path, metavar=("MODEL", "VIDEO"))
    parser.add_argument("--frames", nargs=2, type=Path, metavar=("MODEL", "COCO_VAL"))
    parser.add_argument("--yolo", type=Path, help="YOLO26n-pose weights, with --frames")
    parser.add_argument("--baseline-model", type=Path, help="replaces MODEL in the earlier release")
    args = parser.parse_args()
    pythons = {"baseline": args.baseline, "current": sys.executable}
    with tempfile.TemporaryDirectory() as directory:
        if args.video:
            model, video = (path.absolute() for path in args.video)
            compare_video(pythons, list_models(model, args.baseline_model), video, Path(directory))
        if args.frames:
            model, labels = (path.absolute() for path in args.frames)
            timers = build_yolo_timers(args.yolo, labels, Path(directory)) if args.yolo else {}
            models = list_models(model, args.baseline_model)
            compare_frames(pythons, models, labels, Path(directory), timers)
            compare_precision(model, labels)


def list_models(model: Path, baseline_model: Path | None) -> dict[str, Path]:
    return {"baseline": (baseline_model or model).absolute(), "current": model}


def build_environment(executable: object) -> dict[str, str]:
    removed = (*THREAD_VARIABLES, *(() if executable == sys.executable else ("PYTHONPATH",)))
    return {name: value for name, value in os.environ.items() if name not in removed}


def time_process(directory: Path, *command: object) -> float:
    environment, start = build_environment(command[0]), time.perf_counter()
    result = subprocess.run(
        list(map(str, command)), cwd=directory, env=environment, capture_output=True, text=True
    )
    if result.returncode:
        sys.exit(result.stderr)
    return time.perf_counter() - start


def compare_video(
    pythons: dict[str, str], models: dict[str, Path], video: Path, directory: Path
) -> None:
    from mmfish.io.media.video import read_frame_times

    commands: dict[tuple[str, str], tuple[object, ...]] = {
        ("FFmpeg", name): ("ffmpeg", "-nostdin", "-threads", count, "-i", video, "-f", "null", "-")
        for name, count in (("all cores", 0), ("one thread", 1))
    }
    for command_name, name in product(("track", "predict"), pythons):
        arguments = models[name], video, "--out", f"{command_name}-{name}.csv"
        commands[command_name, name] = pythons[name], "-m", "mmfish", command_name, *arguments
    # Interleaved, since the speed of a shared machine drifts.
    times: dict[tuple[str, str], list[float]] = {key: [] for key in commands}
    for index in range(ROUND_COUNT):
        (output_directory := directory / f"round-{index}").mkdir()
        for key, command in commands.items():
            times[key].append(time_process(output_directory, *command))
    frame_count = len(read_frame_times(video))
    rates = {key: frame_count / statistics.median(seconds) for key, seconds in times.items()}
    for (command_name, name), rate in rates.items():
        summary = f"{command_name}, {name}: {rate:.1f} frames/s"
        if command_name != "FFmpeg":
            summary += (
                f", {rate / rates[command_name, 'baseline']:.2f} times the baseline, "
                f"1/{rates['FFmpeg', 'all cores'] / rate:.1f} of FFmpeg, "
                + summarize_rows(output_directory / f"{command_name}-{name}.csv")
            )
        print(summary, flush=True)


def summarize_rows(path: Path) -> str:
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if "interpolated" not in row.get("flags", "")]
    track_count = len({row["track_id"] for row in rows if "track_id" in row})
    return f"{len(rows)} detections" + (f", {track_count} tracks" if track_count else "")


def compare_frames(
    pythons: dict[str, str],
    models: dict[str, Path],
    labels: Path,
    directory: Path,
    timers: dict[str, Timer],
) -> None:
    """Print the median milliseconds of `predict`, in turns with the other `timers`."""
    runs = {
        "baseline": ("baseline", "auto"),
        "current, float32": ("current", "onnxruntime"),
        "current": ("current", "auto"),
    }
    with ExitStack() as stack:
        for name, (release, runtime) in runs.items():
            python = pythons[release]
            server = subprocess.Popen(
                [python, "-c", FRAME_SERVER, str(models[release]), str(labels), runtime],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=directory,
                env=build_environment(python),
                text=True,
            )
            timers[name] = partial(request_times, stack.enter_context(server))
            timers[name](WARM_UP_FRAMES)
        times: dict[str, list[float]] = {name: [] for name in timers}
        for name, timer in [*timers.items()] * TURN_COUNT:
            time.sleep(0.1)  # until the previous runtime's threads stop spinning
            times[name] += timer(TURN_FRAMES)
    medians = {name: 1000 * statistics.median(values) for name, values in times.items()}
    for name, median in medians.items():
        print(
            f"One frame, {name}: {median:.2f} ms, {median / medians['current']:.2f} times current"
        )


def request_times(server: Any, frame_count: int) -> list[float]:
    print(frame_count, file=server.stdin, flush=True)
    return json.loads(server.stdout.readline())


def compare_precision(directory: Path, labels_path: Path) -> None:
    import mmfish
    from mmfish.inference.pool import ModelPool
    from mmfish.io.labels import read_labels
    from mmfish.training.validation.evaluation import evaluate_model

    model, labels = mmfish.load(directory), read_labels(labels_path)
    float_ap = evaluate_model(ModelPool(model), labels).metrics["AP"]
    model.optimize_graphs(frame.path for frame in labels.frames)
    optimized_ap = evaluate_model(ModelPool(model), labels).metrics["AP"]
    names = [name for name, graph in model.graphs.items() if graph.accelerated]
    print(f"AP {float_ap:.4f} in float32, {optimized_ap:.4f} with {names} accelerated", flush=True)


def build_yolo_timers(weights: Path, labels: Path, directory: Path) -> dict[str, Timer]:
    """Return the fastest runtime and head of YOLO's network alone, and of its `predict`."""
    from predict_speed import build_yolo_calls, time_interleaved

    from mmfish.inference.backends.openvino_graph import get_core
    from mmfish.io.media.images import read_image

    print("Processor:", get_core().get_property("CPU", "FULL_DEVICE_NAME").strip())
    name = json.loads(labels.read_text())["images"][0]["file_name"]
    calls = build_yolo_calls(weights, [read_image(labels.parent / name)] * 5, directory)
    medians = time_interleaved(calls)
    fastest = (
        min((name for name in medians if stage in name), key=medians.__getitem__)
        for stage in ("network", "predict")
    )
    return {name: partial(time_calls, calls[name][0]) for name in fastest}


def time_calls(call: Callable[[], object], count: int) -> list[float]:
    return timeit.repeat(call, number=1, repeat=count)


if __name__ == "__main__":
    main()
