"""Times every command, and its Python function, on an input and on an input ten times as large."""

import argparse
import multiprocessing
import os
import pkgutil
import statistics
import tempfile
import time
import timeit
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from io import StringIO
from pathlib import Path

from shell_cost import measure_command

import mmfish

# In order: a report reads what an earlier command wrote.
COMMANDS = [
    "check labels.json --sheet {out}/sheet.jpg",
    "convert labels.json {out}/yolo --to yolo",
    "convert labels.json {out}/labelme --to labelme",
    "convert yolo {out}/from-yolo.json --to coco",
    "convert labelme {out}/from-labelme.json --to coco",
    "convert deeplabcut {out}/from-deeplabcut.json --to coco",
    "review labels.json --no-serve",
    "predict {model} images --out {out}/fish.csv",
    "predict {model} clip.mp4 --out {out}/fish.json",
    "evaluate {model} labels.json --include-training",
    "evaluate {mask_model} photos --include-training",
    "measure images --model {model} --out {out}/lengths.csv",
    "measure photos/images --model {mask_model} --out {out}/areas.csv",
    "measure photos/masks --masks --out {out}/masks.csv",
    "track {model} clip.mp4 --out {out}/tracks.csv",
    "track labels.json --fps 25 --out {out}/ready.csv",
    "report {out}/lengths.csv --out {out}/lengths.html",
    "report {out}/tracks.csv --out {out}/tracks.html",
    "label clip.mp4 --frames {tenth} --check-minutes 0 --out {out}/labeled",
    "fit-weight weighed.csv --out {out}/laws.csv",
    "calibrate markers --out {out}/camera.json",
    "marker --out {out}/marker.pdf",
    "export {config} {checkpoint} --val {val} --out {out}/exported",
    "train labels.json --val {val} --minutes 0.75 --out {out}/model",
    "curve labels.json --val {val} --images {tenth} --minutes 0.75 --out {out}/curve",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, help_text in {
        "clip": "keypoint labels of consecutive frames from a fixed camera",
        "val": "labels of other frames of that camera",
        "model": "a model trained on CLIP",
        "checkpoint": "from tools/train.py with anchor_fish_pico on CLIP",
        "photos": "a directory of images/ and masks/",
        "mask_model": "a model trained on PHOTOS",
    }.items():
        parser.add_argument(name, type=lambda path: Path(path).resolve(), help=help_text)
    parser.add_argument("--images", type=int, default=100, help="the smaller image count")
    parser.add_argument("--only", nargs="+", default=[""], help="prefixes of the commands to run")
    parser.add_argument("--work", type=Path, help="a directory that caches the inputs")
    args = parser.parse_args()
    commands = [command for command in COMMANDS if command.startswith(tuple(args.only))]
    with tempfile.TemporaryDirectory() as temporary:
        directories = {
            count: (args.work or Path(temporary)).resolve() / str(count)
            for count in (args.images, 10 * args.images)
        }
        for count, directory in directories.items():
            if not directory.exists():
                # In a subprocess, because a command's peak memory includes its parent's.
                with multiprocessing.Pool(1) as pool:
                    pool.apply(_write_inputs, (args.clip, args.photos, count, directory))
        for title, timer in (("Shell", time_in_subprocess), ("Python", time_in_process)):
            print(f"{title}, {list(directories)} images")
            for command in commands:
                cells = []
                for count, directory in directories.items():
                    out = Path(temporary, f"{title}-{count}")
                    names = vars(args) | {"out": out, "tenth": count // 10}
                    names["config"] = mmfish.config_path("anchor_fish_pico")
                    os.chdir(directory)
                    cells.append(timer([word.format(**names) for word in command.split()]))
                print(*cells, command, sep=" | ", flush=True)
        time_single_image(args.model, min((directory / "images").iterdir()))


def _write_inputs(*arguments: object) -> None:
    import_module("sized_inputs").write_inputs(*arguments)


def time_in_subprocess(arguments: list[str]) -> str:
    cost = measure_command(*arguments)
    return f"{cost.seconds:6.2f} s, {cost.cpu_seconds:6.2f} CPU s, {cost.megabytes:5.0f} MB"


def time_in_process(arguments: list[str]) -> str:
    """Time a command after importing every module, which leaves the time of its function."""
    import_module("mmfish.extras").prepare_plugin("This benchmark")
    for module in pkgutil.walk_packages(mmfish.__path__, "mmfish."):
        if not module.name.endswith(("__main__", "sleap")) and "zero_shot" not in module.name:
            import_module(module.name)
    app, start = import_module("mmfish.cli.app").build_app(), time.perf_counter()
    with redirect_stdout(StringIO()):
        if app(arguments, standalone_mode=False):
            raise SystemExit(f"mmfish {arguments[0]} failed.")
    return f"{time.perf_counter() - start:6.2f} s"


def time_single_image(directory: Path, image: Path) -> None:
    import numpy as np

    from mmfish.io.media.images import read_image

    def time_call(call: partial) -> str:
        return f"{1000 * statistics.median(timeit.repeat(call, number=1, repeat=15)):6.1f} ms"

    print(time_call(partial(mmfish.load, directory)), "mmfish.load", sep=" | ")
    model, pixels = mmfish.load(directory), read_image(image)
    images = pixels, np.tile(pixels, (2, 5, 1))
    print(*(time_call(partial(model.predict, array)) for array in images), "predict", sep=" | ")


if __name__ == "__main__":
    main()
