"""Times a 1080p H.264 file to its CSV, against decoding alone and Ultralytics' `track`."""

from __future__ import annotations

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import av
from rendered_video import encode_video, repeat_video
from shell_cost import measure_command

from mmfish.synthetic import render_clip

FRAME_COUNT = 300
FISH_LENGTH_PX = 80  # as rendered


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="trained on fish rendered from above")
    parser.add_argument("work", type=Path, help="caches the rendered videos")
    parser.add_argument("--yolo", type=Path, help="weights/last.pt of train_yolo.py; needs `lap`")
    args = parser.parse_args()
    short, small = (render_video(args.work, zoom) for zoom in (3, 2))
    long = repeat_video(short, 10)
    runs = [
        (short, 1, 3, "auto"),
        (long, 10, 3, "auto"),
        (repeat_video(short, 3), 3, 3, "openvino"),
    ]
    with tempfile.TemporaryDirectory() as directory:
        # Before importing YOLO, because a child's peak memory includes its parent's.
        for video, repeat_count, zoom, runtime in [*runs, (repeat_video(small, 4), 4, 2, "auto")]:
            size, frames = zoom * FISH_LENGTH_PX, repeat_count * FRAME_COUNT
            options = "--out", f"{directory}/t.csv", "--fish-size", size, "--runtime", runtime
            seconds, cpu_seconds, megabytes = measure_command("track", args.model, video, *options)
            print(
                f"mmfish track, {runtime}, {frames} frames of {size} px fish, with start-up: "
                f"{frames / seconds:.1f} frames/s, "
                f"{1000 * cpu_seconds / frames:.1f} CPU ms a frame, {megabytes:.0f} MB",
                flush=True,
            )
        print(f"Decoding alone: {measure_decoding_rate(short):.1f} frames/s", flush=True)
        if args.yolo:
            time_yolo_tracking(args.yolo, short, Path(directory))


def render_video(work: Path, zoom: int) -> Path:
    clip = render_clip((1920 // zoom, 1080 // zoom), count=10, frames=FRAME_COUNT, seed=8)
    return encode_video(clip, work / f"1080p-zoom{zoom}.mp4", zoom, bit_rate=8_000_000)


def measure_decoding_rate(video: Path) -> float:
    """Return frames per second of decoding on all cores, without conversion to RGB."""
    start = time.perf_counter()
    with av.open(str(video)) as container:
        container.streams.video[0].thread_type = "AUTO"
        return sum(1 for _ in container.decode(video=0)) / (time.perf_counter() - start)


def time_yolo_tracking(weights: Path, video: Path, directory: Path) -> None:
    """Time Ultralytics' `track` from its first result, without start-up or an output file."""
    import torch
    from offline_yolo import import_ultralytics
    from predict_speed import convert_to_openvino

    from mmfish.inference.backends.openvino_graph import import_openvino

    import_openvino()
    yolo, size = import_ultralytics().YOLO, [384, 640]
    weights_copy = Path(shutil.copy(weights, directory))
    onnx = Path(yolo(weights_copy).export(format="onnx", imgsz=size, device="cpu"))
    for runtime, file in {
        "torch": weights_copy,
        "onnxruntime": onnx,
        "openvino": convert_to_openvino(onnx),
    }.items():
        settings = {"tracker": "bytetrack.yaml", "imgsz": size, "device": "cpu", "verbose": False}
        results = yolo(file, task="pose").track(str(video), stream=True, **settings)
        next(results)
        if runtime != "torch":
            torch.set_num_threads(1)  # its idle threads would spin on the runtime's cores
        start, counts = time.perf_counter(), [len(result) for result in results]
        rate = len(counts) / (time.perf_counter() - start)
        print(f"YOLO track, {runtime}: {rate:.1f} frames/s, {sum(counts)} fish", flush=True)


if __name__ == "__main__":
    main()
