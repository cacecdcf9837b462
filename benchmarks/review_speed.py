"""Start-up and action times of `mmfish review`, on repeated COCO labels.

python benchmarks/review_speed.py LABELS.json [--frames 2000 20000] [--actions 200]

Every frame is accepted before the measured actions, which are flips and acceptances in turn.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import msgspec
import numpy as np

from mmfish.annotation.state import ReviewState
from mmfish.serialization import encode_json


def repeat_labels(source: Path, frames: int, directory: Path) -> int:
    """Repeat the frames under new names with rng scores, and return the fish count."""
    document, rng = msgspec.json.decode(source.read_bytes()), np.random.default_rng(0)
    by_image, images, fish = defaultdict(list), [], []
    for entry in document["annotations"]:
        by_image[entry["image_id"]].append(entry)
    for id_ in range(frames):
        image = document["images"][id_ % len(document["images"])]
        (directory / f"{id_}.jpg").symlink_to(source.resolve().parent / image["file_name"])
        images.append(image | {"id": id_, "file_name": f"{id_}.jpg"})
        fish += [
            entry | {"image_id": id_, "score": rng.random()} for entry in by_image[image["id"]]
        ]
    repeated = document | {"images": images, "annotations": fish}
    (directory / "labels.json").write_bytes(encode_json(repeated))
    return len(fish)


def accept_all_frames(directory: Path) -> None:
    state = ReviewState(directory)
    with closing(state.log), state.log.open_transaction():
        decisions = {
            key: state.make_decision(key, frame, "accepted", state.read_records(key))
            for key, frame in state.original_frames.items()
        }
        state.log.append_step("accept", decisions)


def read_cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / 100


def measure_server(directory: Path, actions: int) -> str:
    started = time.perf_counter()
    command = [sys.executable, "-m", "mmfish", "review", str(directory), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port, token = re.search(r":(\d+)/#(\S+)", server.stdout.readline()).groups()
            start_up, start_up_cpu = time.perf_counter() - started, read_cpu_seconds(server.pid)

            def post_action(action: str, **values: object) -> dict:
                connection = HTTPConnection("127.0.0.1", int(port))
                body = json.dumps({"action": action, **values})
                connection.request("POST", "/api/action", body, {"X-Token": token})
                response = connection.getresponse()
                assert response.status == 200, response.read()
                return json.load(response)

            def measure_actions(positions: range) -> str:
                times, cpu_seconds = [], read_cpu_seconds(server.pid)
                for position in positions:
                    page = post_action("show", position=position)
                    fish = next(fish["id"] for fish in page["fish"] if not fish["crowd"])
                    for action in ("flip", "accept"):
                        started = time.perf_counter()
                        page = post_action(
                            action, position=position, revision=page["revision"], fish=fish
                        )
                        times.append(1000 * (time.perf_counter() - started))
                cpu = 1000 * (read_cpu_seconds(server.pid) - cpu_seconds) / (3 * len(positions))
                median, percentile, maximum = np.percentile(times, [50, 95, 100])
                return (
                    f"median {median:.0f} ms, 95th percentile {percentile:.0f} ms, maximum "
                    f"{maximum:.0f} ms, {cpu:.0f} ms of CPU per request"
                )

            during_export = measure_actions(range(actions // 2))
            post_action("finish")  # waits for the first export, which encodes every frame
            after_export = measure_actions(range(actions // 2, actions))
            peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())
        finally:
            server.kill()
    return (
        f"start-up {start_up:.1f} s ({start_up_cpu:.1f} s of CPU), peak {int(peak[1]) // 1024} MB\n"
        f"  actions after start-up: {during_export}\n  later actions: {after_export}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--frames", type=int, nargs="+", default=[2000, 20000])
    parser.add_argument("--actions", type=int, default=200)
    arguments = parser.parse_args()
    for frames in arguments.frames:
        with tempfile.TemporaryDirectory() as directory:
            fish = repeat_labels(arguments.labels, frames, Path(directory))
            accept_all_frames(Path(directory))
            summary = measure_server(Path(directory), arguments.actions)
            print(f"{frames:,} frames, {fish:,} fish: {summary}")
