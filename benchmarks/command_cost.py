"""Time and peak memory of `mmfish predict` or `mmfish measure`, from the shell, by image count."""

import argparse
import tempfile
from itertools import cycle, islice
from pathlib import Path

from shell_cost import Cost, measure_command

SINGLE_IMAGE_REPEATS = 7


def measure_image_batch(command: str, model: Path, images: list[Path], count: int) -> Cost:
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary, "images")
        directory.mkdir()
        for index, image in enumerate(islice(cycle(images), count)):
            (directory / f"{index}{image.suffix}").symlink_to(image.resolve())
        inputs = [model, directory] if command == "predict" else [directory, "--model", model]
        return measure_command(command, *inputs, "--out", f"{temporary}/out.csv")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["predict", "measure"])
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path, help="a directory of images, which are repeated")
    parser.add_argument("--counts", type=int, nargs="+", default=[1, 1000, 10_000])
    args = parser.parse_args()
    files = sorted(args.images.iterdir())
    for count in args.counts:
        repeat_count = SINGLE_IMAGE_REPEATS if count == 1 else 1
        costs = sorted(
            measure_image_batch(args.command, args.model, files, count) for _ in range(repeat_count)
        )
        seconds, _, megabytes = costs[repeat_count // 2]
        print(f"{count:>6} images: {seconds:.2f} s, {megabytes:.0f} MB")
