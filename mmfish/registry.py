"""Registries in the `mmfish` scope, so `type='mmfish.X'` builds under any default scope."""

import mmengine.registry as root
from mmengine.registry import Registry

from mmfish.compat.mmpose_support import get_codec_registry


def _create_child_registry(parent: Registry, location: str) -> Registry:
    return Registry(parent.name, parent=parent, scope="mmfish", locations=[location])


DATASETS = _create_child_registry(root.DATASETS, "mmfish.datasets")
TRANSFORMS = _create_child_registry(root.TRANSFORMS, "mmfish.datasets")
MODELS = _create_child_registry(root.MODELS, "mmfish.models")
TASK_UTILS = _create_child_registry(root.TASK_UTILS, "mmfish.models")
KEYPOINT_CODECS = _create_child_registry(get_codec_registry(), "mmfish.codecs")
METRICS = _create_child_registry(root.METRICS, "mmfish.evaluation")
HOOKS = _create_child_registry(root.HOOKS, "mmfish.engine")
LOOPS = _create_child_registry(root.LOOPS, "mmfish.engine")
PARAM_SCHEDULERS = _create_child_registry(root.PARAM_SCHEDULERS, "mmfish.engine")
OPTIMIZERS = _create_child_registry(root.OPTIMIZERS, "mmfish.engine")
