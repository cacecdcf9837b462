"""Creates a model-labelled data set from unlabeled videos and images, or from boxes."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from mmfish.autolabel.boxes import BoxOutliner, compute_box_signature, label_boxes, read_box_splits
from mmfish.autolabel.clips import ClipSet
from mmfish.autolabel.pipeline import LabelingResult, label_clips
from mmfish.autolabel.routes import (
    DEFAULT_DETECTOR,
    DEFAULT_SEGMENTER,
    Predictor,
    Route,
    RouteSelector,
)
from mmfish.autolabel.scoring import PseudoLabelScores
from mmfish.autolabel.verification import needs_verification, verify_directions
from mmfish.autolabel.workspace import LABELS_FILE, WORK_DIRECTORY, Workspace
from mmfish.errors import MmfishError
from mmfish.extras import prepare_plugin, require_modules
from mmfish.inference.loading import load_model
from mmfish.inference.model import Model
from mmfish.inference.model_directory import MANIFEST_FILE
from mmfish.io.files import to_path_list
from mmfish.io.frame_source import FrameSource
from mmfish.io.output_guard import check_outside_inputs, guard_directory
from mmfish.structures import LabelSet

DEFAULT_FRAME_COUNT = 100
DEFAULT_CHECK_MINUTES = 1.0  # chosen empirically


def label(
    inputs: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    frames: int | None = None,
    route: Route = "auto",
    model: str | Path | None = None,
    prompt: str = "fish",
    detector: str = DEFAULT_DETECTOR,
    segmenter: str = DEFAULT_SEGMENTER,
    min_score: float | None = None,
    check_minutes: float | None = None,
    overwrite: bool = False,
) -> LabelingResult:
    """Select dissimilar frames and label their fish. Repeating an interrupted call resumes it.

    Args:
        inputs: Videos, images, directories or label files. One set of upright boxes keeps its
            frames, species and splits, and each box gets an outline and keypoints.
        out: A new or empty directory for `labels.json` and `images/`.
        frames: The maximum number of frames to label: by default 100, or all that have boxes.
        route: "background", "zero-shot", "boxes", or "auto": "boxes" for a set of boxes without
            keypoints, otherwise "background" where the camera is fixed.
        model: A trained model directory to label with, instead of a route.
        prompt: What the zero-shot detector looks for.
        detector: An OWL-ViT or GroundingDINO model, as a Hugging Face name or a directory.
        segmenter: A SAM or SAM 2 model, likewise.
        min_score: The score threshold of the detector or the model.
        check_minutes: Training time for a model that verifies head directions; 0 for none. By
            default one minute, if enough directions are uncertain and training is installed.
        overwrite: Replace the labels, or an unfinished run of another job, in `out`.
    """
    paths, out = to_path_list(inputs), Path(out)
    if frames is not None and frames < 1:
        raise MmfishError(f"frames (--frames) must be 1 or more, not {frames}.")
    if not 0 <= (check_minutes or 0) < math.inf:
        raise MmfishError(
            f"check_minutes (--check-minutes) must be finite and 0 or more, not {check_minutes}."
        )
    check_outside_inputs(out, paths)
    may_have_boxes = route == "boxes" or (route == "auto" and model is None)
    if may_have_boxes and (splits := read_box_splits(paths, is_required=route == "boxes")):
        if model is not None or min_score is not None or check_minutes:
            raise MmfishError(
                f"{paths[0]} has boxes to outline, to which model, min_score and check_minutes "
                "(--model, --min-score, --check-minutes) do not apply."
            )
        return _label_box_splits(splits, paths[0], out, frames, segmenter, overwrite)
    frames = frames or DEFAULT_FRAME_COUNT
    clips = ClipSet(FrameSource(paths))
    load_zero_shot = partial(_load_zero_shot, detector, segmenter, prompt, min_score)
    selector = RouteSelector(route, model, prompt, detector, segmenter, min_score, load_zero_shot)
    job = {"footage": clips.compute_signature(), "frames": frames, **selector.get_job_settings()}

    def verify_scores(
        labels: LabelSet, scores: PseudoLabelScores, routes: Collection[str]
    ) -> PseudoLabelScores | None:
        if check_minutes == 0 or (check_minutes is None and not needs_verification(scores)):
            return None
        pretrained = "background" not in routes  # that route downloads nothing
        train_model = partial(_train_model, check_minutes or DEFAULT_CHECK_MINUTES, pretrained)
        return verify_directions(labels, scores, workspace, train_model)

    resume_marker = None if (out / LABELS_FILE).exists() else WORK_DIRECTORY
    with guard_directory(
        out, inputs=[*paths, *clips.files], overwrite=overwrite, resume_marker=resume_marker
    ):
        workspace = Workspace(out, job, overwrite)
        return label_clips(clips, frames, selector, workspace, verify_scores)


def _label_box_splits(
    splits: dict[str, LabelSet],
    source: Path,
    out: Path,
    frame_count: int | None,
    segmenter: str,
    overwrite: bool,
) -> LabelingResult:
    require_modules("Outlining boxes", ("torch", "torchvision", "transformers"), "label")

    def load_outliner() -> BoxOutliner:
        from mmfish.zero_shot.box_outliner import SamBoxOutliner

        return SamBoxOutliner(segmenter)

    inputs = [source, *(split.source for split in splits.values())]
    inputs += {frame.path for split in splits.values() for frame in split.frames}
    job = {"boxes": compute_box_signature(splits), "frames": frame_count, "segmenter": segmenter}
    resume_marker = None if (out / LABELS_FILE).exists() else WORK_DIRECTORY
    with guard_directory(out, inputs=inputs, overwrite=overwrite, resume_marker=resume_marker):
        workspace = Workspace(out, job, overwrite)
        return label_boxes(splits, frame_count, load_outliner, workspace, segmenter)


def _load_zero_shot(
    detector: str, segmenter: str, prompt: str, min_score: float | None
) -> Predictor:
    from mmfish.zero_shot.predictor import ZeroShotPredictor

    return ZeroShotPredictor(detector, segmenter, prompt, min_score)


def _train_model(minutes: float, pretrained: bool, labels: Path, val: Path, out: Path) -> Model:
    if not (out / MANIFEST_FILE).exists():
        prepare_plugin("A model that checks them")
        from mmfish.apis.train import train

        train(labels, out, val=val, minutes=minutes, pretrained=pretrained, overwrite=True)
    return load_model(out)
