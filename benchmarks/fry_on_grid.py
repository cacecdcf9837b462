"""Measures how repeatable zero-shot lengths are on photos of the same fish before a grid.

    python benchmarks/fry_on_grid.py DIRECTORY OUT

The photos are named FISH_PHOTO.jpg. Check in OUT/drawings that each unflagged row is the fish.
"""

import argparse
from pathlib import Path

import mmfish

MAX_DEVIATION = 0.03  # from the median of a fish


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--grid", type=float, default=5.0, help="the side of a square in mm")
    arguments = parser.parse_args()
    result = mmfish.measure(
        arguments.directory,
        arguments.out / "lengths.csv",
        zero_shot=True,
        grid=arguments.grid,
        draw=arguments.out / "drawings",
    )
    print(result)
    rows = result.to_dataframe().query("flags == ''")
    rows = rows.assign(name=[Path(image).stem.split("_")[0] for image in rows["image"]])
    medians = rows.groupby("name")["length_mm"].transform("median")
    rows = rows.assign(deviation=(rows["length_mm"] / medians - 1).abs())
    print(f"{(rows['image'].value_counts() == 1).sum()} of {result.photos} have one unflagged row")
    print(
        rows.groupby("name").agg(
            rows=("deviation", "size"),
            within_limit=("deviation", lambda values: (values <= MAX_DEVIATION).sum()),
            max_deviation=("deviation", "max"),
            median_mm=("length_mm", "median"),
        )
    )


if __name__ == "__main__":
    main()
