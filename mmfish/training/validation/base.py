"""The result type and the frame loop that the evaluators of all tasks share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mmfish.errors import MmfishError
from mmfish.inference.pool import ModelPool, ModelType, Result
from mmfish.io.media.frames import read_frames
from mmfish.metrics.species import SpeciesMetrics
from mmfish.progress import show_progress
from mmfish.structures import Frame, LabelSet, Problem


@dataclass
class EvaluationResult:
    metrics: dict[str, float]
    min_score: float  # the threshold of the metrics that need one
    ranking: list[Frame]  # frames with a label or a prediction, from worst to best
    draw_frame: Callable[[Frame], np.ndarray]  # (H, W, 3) predictions over labels
    problems: list[str]  # records and images that could not be used
    image_count: int  # how many images were scored
    species: SpeciesMetrics | None = None  # of a box detector, if there are several species


def score_frames(
    pool: ModelPool[ModelType],
    labels: LabelSet,
    score_frame: Callable[[ModelType, Frame, np.ndarray], Result],
) -> tuple[list[tuple[Frame, Result]], list[str]]:
    """Return each readable frame with its `score_frame`, and a problem for each other frame."""

    def try_frame(
        model: ModelType, item: tuple[Frame, np.ndarray | MmfishError]
    ) -> Result | MmfishError:
        frame, pixels = item
        try:
            return pixels if isinstance(pixels, MmfishError) else score_frame(model, frame, pixels)
        except MmfishError as error:
            return error

    frames, scored = labels.frames, []
    problems: list[str] = []
    results = pool.map(try_frame, zip(frames, read_frames(frames), strict=True))
    with show_progress("Evaluating") as report_progress:
        for index, (frame, result) in enumerate(zip(frames, results, strict=True)):
            report_progress(index / len(frames), "")
            if isinstance(result, MmfishError):
                problems.append(Problem(str(result), "unreadable_image", frame.path))
            else:
                scored.append((frame, result))
    if not scored:
        raise MmfishError(f"No image of {labels.source} can be read. {' '.join(problems[-1:])}")
    return scored, problems
