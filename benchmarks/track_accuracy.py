"""Scores identities against ByteTrack's, and kinematics against rendered ground ground_truth.

Needs `pip install motmetrics trackers`, in an environment with NumPy 2.
"""

from __future__ import annotations

import argparse
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from mot_scores import (
    Distance,
    compute_box_distances,
    make_keypoint_distance,
    run_bytetrack,
    score_tracks,
)
from rendered_video import encode_video

from mmfish.io.labels import read_labels
from mmfish.io.media.sequences import FrameList, FrameSequence, VideoSequence
from mmfish.io.results.frame_journal import Journal
from mmfish.structures import Fish, Skeleton
from mmfish.synthetic import render_clip
from mmfish.tracking.blocks import TrackBlock, compute_kinematics
from mmfish.tracking.detector import Detector
from mmfish.tracking.frame_detections import FrameDetections, SequenceInfo
from mmfish.tracking.label_detections import LabelDetections
from mmfish.tracking.track_ids import assign_track_ids
from mmfish.tracking.writers.tables import TableWriter, encode_headers, read_track_table

CENTROID_RADIUS = 20  # pixels; the clip's fish are about 100 long


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds zebrafish-tank and zebrafish-clip")
    parser.add_argument("tank_model", type=Path, help="trained on zebrafish-tank")
    parser.add_argument("rendered_model", type=Path, help="trained on fish rendered from above")
    parser.add_argument("work", type=Path, help="caches the rendered video and the detections")
    args = parser.parse_args()

    labels = read_labels(args.data / "zebrafish-clip" / "ten_zfish.slp")
    label_detections = LabelDetections(labels)
    frames = [
        frame
        for frame in label_detections.iter_detections(appearance=False)
        if isinstance(frame, FrameDetections)
    ]
    predictions = list_frame_fish(run_tracking(frames, label_detections))
    print(
        "Zebrafish clip:",
        score_tracks(
            [f.fish for f in label_detections.source.frames],
            predictions,
            make_keypoint_distance(pixels=CENTROID_RADIUS),
        ),
    )

    labels = read_labels(args.data / "zebrafish-tank" / "val.json")
    tank = FrameList.from_single_clip(labels.source, labels.frames)
    criteria = {
        "IoU 0.5": compute_box_distances,
        "half a span": make_keypoint_distance(),
        "a span": make_keypoint_distance(1),
    }
    compare_trackers(
        "Zebrafish tank", args.tank_model, tank, [f.fish for f in tank.frames], args.work, criteria
    )

    clip = render_clip((800, 512), count=20, frames=1800, seed=7)
    video, ground_truth = VideoSequence(encode_video(clip, args.work / "crowd.mp4")), clip.points()
    blocks = compare_trackers(
        "Rendered crowd",
        args.rendered_model,
        video,
        ground_truth,
        args.work,
        {"half a span": make_keypoint_distance()},
    )
    match_counts = np.zeros((1000, len(clip.lengths)))
    for targets, fish in zip(ground_truth, list_frame_fish(blocks), strict=True):
        distances = np.abs(fish.keypoints[:, None] - targets.keypoints).sum(axis=(2, 3))
        match_counts[fish.track_ids, targets.track_ids[distances.argmin(axis=1)]] += 1
    tables = {name: bytearray(line) for name, line in encode_headers(Skeleton(), True).items()}
    writer = TableWriter(lambda name, rows: tables[name].extend(rows), ["fish"], has_times=True)
    for block in blocks:
        writer.write_block(block)
    writer.write_summaries()
    summaries = read_track_table(io.BytesIO(tables["fish"])).set_index("track_id")
    for name, values in {
        "length_px": clip.lengths,
        "speed_px_s": clip.speeds,
        "speed_bl_s": clip.speeds / clip.lengths,
        "tail_beat_hz": clip.tail_beats,
    }.items():
        errors = np.abs(summaries.loc[match_counts.argmax(axis=0), name].to_numpy() / values - 1)
        print(f"{name}: mean error {errors.mean():.2%}, worst {errors.max():.2%}")


def compare_trackers(
    title: str,
    model: Path,
    clip: FrameSequence,
    ground_truth: Sequence[Fish],
    work: Path,
    criteria: dict[str, Distance],
) -> list[TrackBlock]:
    detector = Detector(model, "auto", None, None)
    journal = Journal(
        work / f"{clip.path.stem}.resume", {**detector.job, "input": clip.compute_signature()}
    )
    frames = [
        frame
        for frame in detector.iter_detections(clip, journal)
        if isinstance(frame, FrameDetections)
    ]
    blocks = run_tracking(frames, detector)

    def print_scores(name: str, predictions: list[Fish]) -> None:
        for criterion, distance in criteria.items():
            print(
                f"{title}, {name}, by {criterion}:",
                score_tracks(ground_truth, predictions, distance),
                flush=True,
            )

    print_scores("mmfish", list_frame_fish(blocks))
    thresholds = dict.fromkeys(
        ["track_activation_threshold", "high_conf_det_threshold"], detector.min_score
    )
    for name, settings in {
        "its defaults": {},
        "the model's threshold": thresholds,
        "that and boxes 30% wider each way": thresholds | {"padding": 0.3},
    }.items():
        print_scores(
            f"ByteTrack with {name}",
            run_bytetrack([frame.fish for frame in frames], 30, **settings),
        )
    return blocks


def run_tracking(
    frames: list[FrameDetections], detector: Detector | LabelDetections
) -> list[TrackBlock]:
    sequence = SequenceInfo.from_frames(frames[:20], detector.shape)
    return list(
        compute_kinematics(
            assign_track_ids(frames, sequence, min_score=detector.min_score), sequence
        )
    )


def list_frame_fish(blocks: Sequence[TrackBlock]) -> list[Fish]:
    return [block.fish[rows] for block in blocks for _, rows in block.iter_frames()]


if __name__ == "__main__":
    main()
