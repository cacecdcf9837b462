"""Writes a model directory, and the best and worst validation frames beside it."""

import logging
import tempfile
from collections.abc import Collection
from pathlib import Path

from mmfish.engine.export import ModelParts
from mmfish.errors import MmfishError
from mmfish.inference.model_directory import (
    MANIFEST_FILE,
    METRICS_FILE,
    TRAINING_HASHES_FILE,
    ModelDirectory,
)
from mmfish.inference.pool import ModelPool
from mmfish.io.media.frames import format_frame_name
from mmfish.io.media.images import write_image
from mmfish.io.output_guard import guard_files
from mmfish.serialization import encode_json
from mmfish.shape.keypoint_stats import KeypointDatasetStats
from mmfish.structures import LabelSet
from mmfish.training.budget import TRIAL_FRAMES
from mmfish.training.validation.base import EvaluationResult
from mmfish.training.validation.evaluation import evaluate_model
from mmfish.visualization.plots import Curves, plot_curves, plot_shape_model

logger = logging.getLogger(__name__)

EXAMPLE_COUNT = 4  # of the best frames, and of the worst
MIN_REFINEMENT_GAIN = 0.03  # of AP, for about a third more time per frame; chosen empirically
# What an earlier model may leave in the directory. mmfish 0.2 kept its examples in pictures/.
_GENERATED_FILES = (
    *("*.onnx", METRICS_FILE, TRAINING_HASHES_FILE),
    *("pictures/curves.png", "pictures/shape-*.png"),
    *("pictures/best-[1-4]-*.jpg", "pictures/worst-[1-4]-*.jpg"),
)


def write_model(
    output_directory: Path,
    parts: ModelParts,
    training_hashes: Collection[str] | None,
    val_labels: LabelSet | None,
    curves: Curves | None = None,
) -> EvaluationResult | None:
    """Write a model directory that holds no training or validation image or file name.

    Args:
        output_directory: A model in it is replaced.
        parts: The exported graphs, weights and settings.
        training_hashes: The content hashes of the training images, if they are known.
        val_labels: Calibrate the score threshold and store the metrics of the exported graphs.
        curves: Training curves to plot.

    Returns:
        The evaluation on `val_labels`, or None without them.
    """
    if val_labels is not None:
        parts = _select_refinement_count(parts, val_labels)
    kind, settings, files = parts
    result = None
    if val_labels is not None:
        result = _evaluate_parts(parts, val_labels)
        settings = {**settings, "min_score": result.min_score}
        files = {**files, METRICS_FILE: encode_json(result.metrics, indent=True)}
    if training_hashes is not None:
        files = {**files, TRAINING_HASHES_FILE: encode_json(sorted(training_hashes))}

    stale_paths = []
    if (output_directory / MANIFEST_FILE).exists():
        paths = (path for pattern in _GENERATED_FILES for path in output_directory.glob(pattern))
        stale_paths = [path for path in paths if path.name not in files]
    ModelDirectory.write(output_directory, kind, settings, files)
    for path in stale_paths:
        path.unlink()

    if curves:
        plot_curves(curves, output_directory / "pictures" / "curves.png")
    if "shape" in settings["prior"]:
        shape = KeypointDatasetStats.from_dict(settings["prior"]).shape
        plot_shape_model(shape, output_directory / "pictures")
    return result


def _evaluate_parts(parts: ModelParts, labels: LabelSet) -> EvaluationResult:
    with tempfile.TemporaryDirectory() as temporary_directory:
        ModelDirectory.write(Path(temporary_directory), *parts)
        return evaluate_model(ModelPool(temporary_directory), labels, calibrate=True)


def _select_refinement_count(parts: ModelParts, labels: LabelSet) -> ModelParts:
    """Disable repeated refinement, which costs time, unless it gains `MIN_REFINEMENT_GAIN`."""
    finder = parts.settings.get("finder", {})
    if parts.kind != "keypoints" or finder["max_refinements"] == 1:
        return parts
    single = parts._replace(settings=parts.settings | {"finder": finder | {"max_refinements": 1}})
    sample = labels.sample_frames(TRIAL_FRAMES)
    repeated_ap, single_ap = (_evaluate_parts(p, sample).metrics["AP"] for p in (parts, single))
    return parts if repeated_ap - single_ap >= MIN_REFINEMENT_GAIN else single


def write_examples(
    result: EvaluationResult, model_directory: Path, directory: str | Path | None, overwrite: bool
) -> None:
    """Draw the best and worst frames of `result` into `directory`, by default MODEL-examples.

    The model is finished by now, so a failure is logged and not raised.
    """
    directory = Path(directory or f"{model_directory.resolve()}-examples")
    rankings = {"worst": result.ranking, "best": result.ranking[::-1]}
    frames = {
        directory / f"{name}-{rank + 1}.jpg": ranking[rank] if rank < len(ranking) else None
        for name, ranking in rankings.items()
        for rank in range(EXAMPLE_COUNT)
    }
    index_path, index_lines = directory / "sources.txt", []
    try:
        inputs = [frame.path for frame in result.ranking]
        with guard_files([index_path, *frames], inputs=inputs, overwrite=overwrite) as guard:
            for path, frame in frames.items():
                if frame is None:
                    path.unlink(missing_ok=True)  # an example of an earlier model
                    continue
                with guard.replace_file(path) as temporary_path:
                    write_image(temporary_path, result.draw_frame(frame))
                index_lines.append(f"{path.name}\t{format_frame_name(frame)}\n")
            guard.write_bytes(index_path, "".join(index_lines).encode(errors="replace"))
    except (MmfishError, OSError) as error:
        logger.warning("The best and worst validation frames were not written: %s", error)
    else:
        logger.info("best and worst validation frames: %s", directory)
