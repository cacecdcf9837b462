"""Times a mask model and the paper's network from file to row.

python benchmarks/measure_speed.py MODEL PHOTOS
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import mmfish
from mmfish.io.media.images import read_image
from mmfish.io.media.listing import list_media_files
from mmfish.morphometry.measurer import FishMeasurer
from mmfish.morphometry.row_builder import build_size_cells

PAPER_PHOTO_COUNT = 2


def write_paper_model(directory: Path) -> None:
    """Export the paper's network untrained. It finds no fish, so its time is a lower bound."""
    from mmfish.extras import prepare_plugin

    prepare_plugin("This benchmark")
    from mmfish.engine.configs import get_packaged_config, load_config
    from mmfish.engine.export import export_model_parts
    from mmfish.inference.mask_predictor import MaskDatasetStats
    from mmfish.inference.model_directory import ModelDirectory
    from mmfish.registry import MODELS

    config = load_config(get_packaged_config("dilated_unet"))
    model = MODELS.build(config.model)
    model.init_weights()
    model.head[-1].bias.data.fill_(-100)
    model.adapt(MaskDatasetStats(config.train_dataloader.dataset.prior.photo_side, fish_pixels=650))
    ModelDirectory.write(directory, *export_model_parts(model, config))


def time_per_photo(directory: Path, photos: list[Path]) -> float:
    model, times = mmfish.load(directory), []
    for photo in [photos[0], *photos]:
        start = time.perf_counter()
        pixels = read_image(photo)
        for fish in FishMeasurer().measure_fish(
            model.predict(pixels), (pixels.shape[1], pixels.shape[0])
        ):
            build_size_cells(fish)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    args = parser.parse_args()
    files = list_media_files(args.photos)
    with tempfile.TemporaryDirectory() as paper:
        write_paper_model(Path(paper))
        paper_seconds = time_per_photo(Path(paper), files[:PAPER_PHOTO_COUNT])
    model_seconds = time_per_photo(args.model, files)
    print(
        f"model {1000 * model_seconds:.1f} ms, paper {1000 * paper_seconds:.0f} ms: "
        f"{paper_seconds / model_seconds:.0f} times"
    )
