"""Times mmfish and Ultralytics from a decoded frame to fish, at batch 1, in one run."""

from __future__ import annotations

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from offline_yolo import import_ultralytics
from peer_training import THREAD_COUNT

import mmfish
from mmfish.inference.backends.openvino_graph import import_openvino
from mmfish.inference.keypoint_predictor import MIN_SCORE
from mmfish.io.frame_source import FrameSource
from mmfish.structures import Problem

FRAME_COUNT = 40
ROUND_COUNT = 3
WARM_UP_CALLS = 5  # untimed, while the previous runtime's threads stop spinning

Call = Callable[[], object]
TimedCalls = dict[str, Sequence[Call]]  # a call for each frame


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an mmfish model directory")
    parser.add_argument("yolo_weights", type=Path, help="weights/last.pt of train_yolo.py")
    parser.add_argument(
        "images", type=Path, help="frames of one size: a directory, video or labels"
    )
    parser.add_argument("--also", type=Path, help="a second mmfish model, of any kind")
    args = parser.parse_args()
    import_openvino()
    decoded = (
        item for item in FrameSource(args.images).iter_frames() if not isinstance(item, Problem)
    )
    frames = [frame.pixels for frame in islice(decoded, FRAME_COUNT)]
    with tempfile.TemporaryDirectory() as directory:
        timed_calls = build_mmfish_calls(args.model, frames) | build_yolo_calls(
            args.yolo_weights, frames, Path(directory)
        )
        for runtime in ("openvino", "onnxruntime") if args.also else ():
            predict = mmfish.load(args.also, runtime=runtime).predict
            timed_calls[f"{args.also.name}, {runtime}"] = [partial(predict, f) for f in frames]
        medians = time_interleaved(timed_calls)
    height, width = frames[0].shape[:2]
    print(f"\nMedian of {ROUND_COUNT} rounds of {len(frames)} frames of {width}x{height}")
    for name, milliseconds in medians.items():
        print(f"{milliseconds:8.2f} ms  {name}")
    mmfish_ms, yolo_ms = (
        min(ms for name, ms in medians.items() if name.startswith(f"{tool} predict"))
        for tool in ("mmfish", "YOLO")
    )
    print(f"Frame rate of mmfish over YOLO, each on its fastest runtime: {yolo_ms / mmfish_ms:.2f}")


def time_interleaved(timed_calls: TimedCalls) -> dict[str, float]:
    """Return median milliseconds. Rounds interleave the calls, so load drift affects all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in timed_calls}
    for _ in range(ROUND_COUNT):
        for name, calls in timed_calls.items():
            time.sleep(0.2)
            for call in calls[:WARM_UP_CALLS]:
                call()
            for call in calls:
                start = time.perf_counter()
                call()
                seconds[name].append(time.perf_counter() - start)
    return {name: 1000 * float(np.median(times)) for name, times in seconds.items()}


def build_mmfish_calls(directory: Path, frames: list[np.ndarray]) -> TimedCalls:
    timed_calls: TimedCalls = {}
    for runtime in ("auto", "openvino", "onnxruntime"):
        model = mmfish.load(directory, runtime=runtime)
        model.optimize_graphs(frames)
        timed_calls[f"mmfish predict, {runtime}"] = [partial(model.predict, f) for f in frames]
        for graph in ("detector", "second_look", "refiner"):
            if network := getattr(model.predictor, graph, None):
                calls = [
                    partial(network, batch) for batch in record_graph_inputs(graph, model, frames)
                ]
                timed_calls[f"mmfish network, {runtime}, {graph}"] = calls
    return timed_calls


def record_graph_inputs(graph: str, model: Any, frames: list[np.ndarray]) -> list[np.ndarray]:
    """Return the input batches of one of the model's graphs while it predicts `frames`."""
    batches = []

    def record_input(batch: np.ndarray) -> list[np.ndarray]:
        batches.append(batch.copy())
        return getattr(model.predictor, graph)(batch)

    predictor = replace(model.predictor, **{graph: record_input})
    for frame in frames:
        predictor(frame, MIN_SCORE)
    return batches


def build_yolo_calls(weights: Path, frames: list[np.ndarray], directory: Path) -> TimedCalls:
    """Cover both YOLO26 heads on each runtime, at the frame size rounded up to the stride."""
    ultralytics = import_ultralytics()
    yolo = ultralytics.YOLO
    # Equivalent at batch size 1. OpenVINO cannot compile the NMS-free head's own gather.
    ultralytics.nn.modules.Detect._gather = lambda _, rows, index: rows[:, index[0]]
    size = [-(-side // 32) * 32 for side in frames[0].shape[:2]]
    task = yolo(weights).task
    bgr_frames = [np.ascontiguousarray(frame[..., ::-1]) for frame in frames]
    timed_calls: TimedCalls = {}
    for head, nms in (("with NMS", None), ("NMS-free", False)):
        weights_copy = Path(shutil.copy(weights, directory / f"nms_{nms}.pt"))
        onnx = Path(yolo(weights_copy).export(format="onnx", imgsz=size, nms=nms, device="cpu"))
        files = {"torch": weights_copy, "onnxruntime": onnx, "openvino": convert_to_openvino(onnx)}
        for runtime, file in files.items():
            model = yolo(file, task=task)
            predict = partial(model.predict, imgsz=size, nms=nms, device="cpu", verbose=False)
            name = f"{runtime}, {head}"
            print(f"YOLO on {name} finds {len(predict(bgr_frames[0])[0])} fish in the first frame")
            # Beside another runtime, torch's idle threads would spin on its cores.
            call_with_threads = partial(
                call_with_torch_threads, THREAD_COUNT if runtime == "torch" else 1
            )
            timed_calls[f"YOLO predict, {name}"] = [
                partial(call_with_threads, predict, f) for f in bgr_frames
            ]
            batch = model.predictor.preprocess(bgr_frames[:1])
            network = partial(call_with_threads, run_network, model.predictor, batch)
            timed_calls[f"YOLO network, {name}"] = [network] * len(frames)
    return timed_calls


def call_with_torch_threads(count: int, function: Callable[..., object], *arguments: Any) -> object:
    import torch

    if torch.get_num_threads() != count:
        torch.set_num_threads(count)
    return function(*arguments)


def run_network(predictor: Any, batch: Any) -> object:
    import torch

    with torch.inference_mode():
        return predictor.model(batch)


def convert_to_openvino(onnx: Path) -> Path:
    """Convert without Ultralytics' export, whose OpenVINO converter sends telemetry."""
    from ultralytics.nn.backends.base import BaseBackend
    from ultralytics.utils import YAML

    openvino = import_openvino()
    directory = onnx.with_name(f"{onnx.stem}_openvino_model")
    model = openvino.Core().read_model(onnx)
    openvino.save_model(model, directory / "model.xml", compress_to_fp16=False)
    YAML.save(directory / "metadata.yaml", BaseBackend.read_metadata(onnx))
    return directory


if __name__ == "__main__":
    main()
