"""A data preprocessor that returns the batch unchanged."""

from typing import Any

from mmengine.model import BaseDataPreprocessor

from mmfish.registry import MODELS


@MODELS.register_module()
class IdentityPreprocessor(BaseDataPreprocessor):
    """Leaves the batch on the host, so that the model can copy each field only once."""

    def forward(self, data: Any, training: bool = False) -> Any:
        return data
