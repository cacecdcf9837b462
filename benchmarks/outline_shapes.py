"""Counts the labeled outlines that fail the shape test behind the flag `odd_shape`.

python benchmarks/outline_shapes.py LABELS...
"""

import sys

from mmfish.geometry.midline import fit_midline
from mmfish.geometry.polylines import compute_polygon_area
from mmfish.io.labels import read_labels
from mmfish.io.masks import read_mask_fish
from mmfish.morphometry.silhouette import is_fish_shaped


def main() -> None:
    for path in sys.argv[1:]:
        fish = (read_mask_fish(frame) for frame in read_labels(path).frames)
        outlines = [max(parts, key=compute_polygon_area) for f in fish for parts in f.outlines]
        odd_count = sum(not is_fish_shaped(outline, fit_midline(outline)) for outline in outlines)
        print(f"{path}: {odd_count} of {len(outlines)}")


if __name__ == "__main__":
    main()
