"""Modules whose layer sizes and input scale depend on the training labels."""

from itertools import chain
from typing import Any

import msgspec
import torch
from mmengine.model import BaseModel
from torch import Tensor, nn

from mmfish.errors import MmfishError
from mmfish.serialization import encode_json


class AdaptiveModule(nn.Module):
    """A module whose layers depend on dataset statistics, its `prior`.

    It gets them from `adapt`, or from the checkpoint that it loads, and saves them in its state.
    """

    prior_type: Any  # has `to_dict` and `from_dict`
    _prior: Any = None

    @property
    def prior(self) -> Any:
        if self._prior is None:
            raise MmfishError(
                f"{type(self).__name__} has not been fitted to labels: train it with "
                "mmfish.FishTrainLoop, or load a checkpoint of this model."
            )
        return self._prior

    def adapt(self, prior: Any) -> None:
        """Set the dataset statistics and build the layers that depend on them."""
        device = next(chain(self.parameters(), self.buffers())).device
        self._prior = prior
        self.build_layers()
        self.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def build_layers(self) -> None:
        """Build the layers that depend on `prior`."""

    def get_extra_state(self) -> Tensor:
        """Return `prior` as JSON bytes, which any checkpoint format stores without pickle."""
        stored = encode_json(self._prior and self._prior.to_dict())
        return torch.frombuffer(bytearray(stored), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        # Statistics of the current training set take precedence over those of loaded weights.
        stored = msgspec.json.decode(state.cpu().numpy().tobytes())
        if self._prior is None and stored:
            try:
                self.adapt(self.prior_type.from_dict(stored))
            except (KeyError, TypeError) as error:
                raise MmfishError(f"The checkpoint is not of a {type(self).__name__}.") from error


class AdaptiveModel(AdaptiveModule, BaseModel):
    """An MMEngine model that is fitted to the labels and moves its own batches to the device."""

    def __init__(self) -> None:
        BaseModel.__init__(self, data_preprocessor={"type": "mmfish.IdentityPreprocessor"})
