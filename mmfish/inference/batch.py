"""Runs a model on a stream of frames."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from mmfish.inference.model import Model
from mmfish.inference.pool import ModelPool
from mmfish.inference.video_search import VideoSearch
from mmfish.io.media.decoded_frame import DecodedFrame
from mmfish.structures import Fish, Problem


def predict_frames(
    models: ModelPool[Model],
    frames: Iterable[DecodedFrame | Problem],
    min_score: float | None,
    fish_size: float | None,
) -> Iterator[tuple[DecodedFrame, Fish] | Problem]:
    """Yield each frame with its fish, in order. Problems pass through."""
    return VideoSearch(models.model, min_score, fish_size).iter_results(frames, models)
