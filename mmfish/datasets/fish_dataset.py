"""Fish with keypoints, from labels in any format."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.dataset import Compose

from mmfish.datasets.shuffling import shuffle_keypoints
from mmfish.datasets.sources import Source, load_split, log_warning
from mmfish.errors import MmfishError
from mmfish.geometry.points import compute_bounds, compute_spans
from mmfish.geometry.sampling import ImagePyramid
from mmfish.inference.species import mark_unknown_species, move_unknown_last, select_classes
from mmfish.io.labels.hashing import hash_images
from mmfish.io.media.frames import read_frame
from mmfish.registry import DATASETS
from mmfish.shape.keypoint_stats import KeypointDatasetStats, compute_keypoint_stats
from mmfish.structures import Fish, Frame

CACHE_BYTES = 2**31  # of decoded images, over all of a loader's workers
BOX_ONLY_FRAME_FRACTION = 0.1  # of the samples, at most; chosen empirically


class TrainingFrame(NamedTuple):
    """A training frame, in the pixels of its file."""

    image: ImagePyramid
    size: tuple[int, int]
    fish: Fish  # those with valid keypoints
    imputed_keypoints: np.ndarray  # (N, K, 2)
    ignored: np.ndarray  # (R, 4) boxes of crowds and of the other fish


@DATASETS.register_module()
class FishDataset(torch.utils.data.Dataset):
    """A keypoint dataset in any label format. Images without fish are negatives.

    An image whose fish have only boxes shows just background, and is sampled less often.

    Args:
        pipeline: The transforms. For training they take a `TrainingFrame` as "example".
        split: "train" or "val".
        labels, val_labels: Files or directories. With neither, the demo set is used.
        prior: Arguments of `compute_keypoint_stats`.
        drop_outliers: Whether an outlier of the shape model is ignored, like a crowd.
        shuffled: The fraction of fish whose keypoints are permuted, to test robustness.
    """

    def __init__(
        self,
        pipeline: Sequence[dict[str, Any]] = (),
        split: str = "train",
        labels: Source = None,
        val_labels: Source = None,
        prior: dict[str, Any] | None = None,
        drop_outliers: bool = True,
        shuffled: float = 0.0,
    ) -> None:
        self.labels = load_split(split, labels, val_labels)
        self.labels = (select_classes if split == "train" else move_unknown_last)(self.labels)
        if shuffled:
            self.labels = shuffle_keypoints(self.labels, shuffled)
        self.split, self.prior_options, self.drop_outliers = split, prior or {}, drop_outliers
        self.pipeline = Compose(list(pipeline))
        self._cache: dict[int, TrainingFrame] = {}
        self._cached_bytes = 0
        self.unreadable: dict[int, str] = {}

    @cached_property
    def prior(self) -> KeypointDatasetStats:
        return compute_keypoint_stats(self.labels, **self.prior_options)

    @cached_property
    def largest_frame(self) -> tuple[int, int]:
        frames = self.labels.frames
        return max(frame.width for frame in frames), max(frame.height for frame in frames)

    @property
    def metainfo(self) -> dict[str, Any]:
        names = list(self.labels.skeleton.names)
        metainfo = {"num_keypoints": len(names), "keypoint_names": names}
        if self.split == "train":
            # MMEngine saves it in each checkpoint, from which `mmfish export` reads it.
            metainfo["image_hashes"] = self._image_hashes
        return metainfo

    @cached_property
    def _image_hashes(self) -> list[str]:
        return sorted({value for value in hash_images(self.labels.frames) if value})

    @cached_property
    def _val_frames(self) -> list[Frame]:
        return mark_unknown_species(self.labels).frames

    def __len__(self) -> int:
        return len(self.labels.frames)

    def __getitem__(self, index: int) -> Any:
        if self.split == "val":
            frame = self._val_frames[index]
            return self.pipeline({"img": read_frame(frame), "frame": frame})
        if len(indices := self._target_indices) < (1 - BOX_ONLY_FRAME_FRACTION) * len(self):
            is_replaced = len(indices) and np.random.random() > BOX_ONLY_FRAME_FRACTION
            index = int(np.random.choice(indices)) if is_replaced else index
        example = self._get_readable_example(index)
        results = {"example": example, "prior": self.prior, "largest_frame": self.largest_frame}
        return self.pipeline(results)

    @cached_property
    def _target_indices(self) -> np.ndarray:
        """The frames that are negatives or have a fish to learn from."""
        frames = self.labels.frames
        return np.flatnonzero([not len(frame.fish) or self._has_targets(frame) for frame in frames])

    def _has_targets(self, frame: Frame) -> bool:
        return bool(frame.fish.labeled.any())

    def _get_readable_example(self, start_index: int) -> TrainingFrame:
        for index in ((start_index + step) % len(self) for step in range(len(self))):
            try:
                if index not in self.unreadable:
                    return self._cache.get(index) or self._load_example(index)
            except MmfishError as error:
                self.unreadable[index] = str(error)
                log_warning(f"{error} It is left out of training.")
        raise MmfishError(f"No image of {self.labels.source} can be read.")

    def _load_example(self, index: int) -> TrainingFrame:
        example, worker = self._build_example(index), torch.utils.data.get_worker_info()
        self._cached_bytes += example.image.nbytes
        if self._cached_bytes * (worker.num_workers if worker else 1) < CACHE_BYTES:
            self._cache[index] = example
        return example

    def _build_example(self, index: int) -> TrainingFrame:
        frame = self.labels.frames[index]
        return build_training_frame(read_frame(frame), frame.fish, self.prior, self.drop_outliers)


def build_training_frame(
    pixels: np.ndarray, fish: Fish, prior: KeypointDatasetStats, drop_outliers: bool
) -> TrainingFrame:
    """Split the `fish` of an (H, W, 3) image into training targets and ignored regions."""
    image = ImagePyramid(pixels)
    image.drop_finer_than(prior.finest_scale)
    is_valid = ~fish.crowd & (compute_spans(fish.keypoints) > 0)
    if drop_outliers:
        is_valid &= ~prior.shape.is_outlier(fish.keypoints)
    valid, others = fish[is_valid], fish[~is_valid]
    padded_bounds = compute_bounds(others.keypoints) + prior.size / 4 * np.array([-1, -1, 1, 1])
    boxes = np.where(np.isfinite(others.boxes), others.boxes, padded_bounds)
    ignored = boxes[np.isfinite(boxes).all(axis=1)]
    size = pixels.shape[1], pixels.shape[0]
    return TrainingFrame(image, size, valid, prior.shape.impute_keypoints(valid.keypoints), ignored)
