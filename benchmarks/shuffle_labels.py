"""Copies labels with the keypoints of a fraction of the fish shuffled, to train on."""

import argparse
from pathlib import Path

import numpy as np
from labels import shuffle_keypoints

from mmfish.io.labels import read_labels, write_labels

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("out", type=Path, help="a COCO file")
    parser.add_argument("--fraction", type=float, default=0.3)
    args = parser.parse_args()
    labels, rng = read_labels(args.labels), np.random.default_rng(0)
    fish = [points for frame in labels.frames for points in frame.fish.keypoints]
    for row in rng.choice(len(fish), round(args.fraction * len(fish)), replace=False):
        shuffle_keypoints(fish[row], labels.skeleton, rng)
    write_labels(labels, args.out, "coco")
