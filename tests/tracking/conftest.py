import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest

from mmfish.shape import fit_shape_model
from mmfish.synthetic import Swimmer
from mmfish.synthetic.anatomy import ANATOMIES
from mmfish.synthetic.clip import build_keypoint_labels
from mmfish.tracking.appearance import FEATURE_SIZE
from mmfish.tracking.blocks import compute_kinematics
from mmfish.tracking.frame_detections import FrameDetections, SequenceInfo
from mmfish.tracking.track_ids import assign_track_ids
from mmfish.tracking.writers.tables import TableWriter, encode_headers, read_track_table

TOP = ANATOMIES["top"]


@pytest.fixture(scope="session")
def shape():
    return fit_shape_model(
        build_keypoint_labels([Swimmer(0, 0, 0, 80)] * 3).keypoints, TOP.skeleton
    )


@pytest.fixture(scope="session")
def run_tracking(shape):
    """Track a list with the fish of each frame, and return the blocks."""

    def run(frame_fish, times=None, size=(0, 0), features=None, count=None, scale=None):
        times = np.arange(len(frame_fish)) / 30 if times is None else times
        features = features or [np.zeros((len(fish), FEATURE_SIZE)) for fish in frame_fish]
        frames = [
            FrameDetections(
                Path("clip"), index + 1, index, times[index], size, fish, features[index]
            )
            for index, fish in enumerate(frame_fish)
        ]
        has_pose = frame_fish[0].keypoints.shape[1] > 1
        sequence = SequenceInfo.from_frames(frames[:20], shape if has_pose else None)
        return list(compute_kinematics(assign_track_ids(frames, sequence, count), sequence, scale))

    return run


@pytest.fixture(scope="session")
def write_tables(shape):
    """Return the three tables of a list of blocks, as data frames."""

    def write(blocks):
        buffers = {
            key: bytearray(line) for key, line in encode_headers(shape.skeleton, True).items()
        }
        writer = TableWriter(lambda name, rows: buffers[name].extend(rows), ["fish"], True)
        for block in blocks:
            writer.write_block(block)
        writer.write_summaries()
        return {name: read_track_table(io.BytesIO(content)) for name, content in buffers.items()}

    return write


@pytest.fixture(scope="session")
def summarize_blocks(write_tables):
    return lambda blocks: write_tables(blocks)["fish"].to_dict("records")


@pytest.fixture(scope="session")
def read_rows():
    def read(path):
        with Path(path).open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    return read


@pytest.fixture
def write_coco(tmp_path):
    """Write (T, N, K, 2) keypoints as a COCO file without images, and return its path."""

    def write(keypoints, names=("snout", "middle", "tail"), numbers=None, **image_fields):
        images, annotations = [], []
        for index, frame_keypoints in enumerate(np.asarray(keypoints, float)):
            name = f"frame_{index if numbers is None else numbers[index]:04d}.png"
            size = {"width": 4000, "height": 4000}
            images.append({"id": index + 1, "file_name": name, **size, **image_fields})
            for points in frame_keypoints:
                values = np.column_stack([points, np.full(len(points), 2)]).ravel().tolist()
                ids = {"id": len(annotations) + 1, "image_id": index + 1, "category_id": 1}
                annotations.append({**ids, "keypoints": values})
        categories = [{"id": 1, "name": "fish", "keypoints": list(names)}]
        path = tmp_path / "labels.json"
        path.write_text(
            json.dumps({"images": images, "annotations": annotations, "categories": categories})
        )
        return path

    return write
