"""Tracks many short videos on one process and on Dask clusters, and compares tables and rates.

python benchmarks/many_videos.py MODEL WORK [--videos 100] [--timing]
"""

import argparse
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
from distributed import LocalCluster
from rendered_video import encode_video

from mmfish.io.results.metadata import find_metadata
from mmfish.synthetic import render_clip

FRAME_COUNT, SITE_COUNT = 20, 4


def render_season(directory: Path, video_count: int) -> Path:
    for index in range(video_count):
        clip = render_clip((256, 192), count=3, frames=FRAME_COUNT, seed=index)
        encode_video(clip, directory / f"site{index % SITE_COUNT}" / f"{index // SITE_COUNT}.mp4")
    return directory


def start_tracking(model: Path, season: Path, out: Path, *options: str) -> subprocess.Popen:
    shutil.rmtree(out.parent, ignore_errors=True)
    command = [sys.executable, "-m", "mmfish", "track", model, season, "--out", out, *options]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def start_cluster(worker_count: int) -> LocalCluster:
    return LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )


def kill_worker_midway(process: subprocess.Popen, pid: int, out: Path, video_count: int) -> None:
    """Kill a worker while it is in a video, once half of the videos are finished."""
    while process.poll() is None:
        finished_count = sum(1 for _ in out.parent.rglob(".mmfish.finished"))
        if finished_count >= video_count / 2:
            worker = psutil.Process(pid)
            for path in (Path(file.path) for file in worker.open_files()):
                if path.suffix == ".lock" and any(path.parent.glob("*.resume")):
                    worker.kill()
                    print(f"Killed a worker in {path.parent.name} after {finished_count} videos")
                    return
        time.sleep(0.05 if finished_count >= video_count / 2 else 0.5)
    sys.exit("The run ended before a worker was killed.")


def read_tables(out: Path) -> dict[str, bytes]:
    return {name: out.with_name(name).read_bytes() for name in find_metadata(out).tables.values()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="trained on fish rendered from above")
    parser.add_argument("work", type=Path, help="caches the rendered videos")
    parser.add_argument("--videos", type=int, default=100)
    parser.add_argument("--timing", action="store_true", help="compare rates, and kill no worker")
    args = parser.parse_args()
    season = render_season(args.work / f"season-{args.videos}", args.videos)
    # Each run has a number of cluster workers, or else options for the command.
    runs = {"one process": (0, "--workers=1"), "two workers, one killed": (2,)}
    if args.timing:
        runs = {"one worker": (1,), "two workers": (2,), "default": (0,)}
    rates, expected = {}, None
    for name, (worker_count, *options) in runs.items():
        out = args.work / "result" / "tracks.csv"
        with start_cluster(worker_count) as cluster:
            options += ["--scheduler", cluster.scheduler_address] if worker_count else []
            start = time.perf_counter()
            process = start_tracking(args.model, season, out, *options)
            if "killed" in name:
                kill_worker_midway(process, cluster.workers[0].pid, out, args.videos)
            if process.wait():
                sys.exit(f"The run on {name} failed.")
            rates[name] = args.videos / (time.perf_counter() - start)
        tables = read_tables(out)
        expected = expected or tables
        verdict = "identical" if tables == expected else "DIFFERENT"
        size = f"{len(tables)} tables of {sum(map(len, tables.values())):,} bytes"
        print(f"{name}: {rates[name]:.2f} videos/s with start-up; {size}, {verdict}", flush=True)
    if args.timing:
        print(f"Two workers over one: {rates['two workers'] / rates['one worker']:.2f}")


if __name__ == "__main__":
    main()
