"""Passes a config's top-level `labels` and `val_labels` to its datasets.

A config variable cannot do this, since --cfg-options is applied after the config is evaluated.
"""

from typing import Any

from mmengine.registry import DATASETS
from mmengine.runner import Runner

from mmfish.datasets import FishDataset
from mmfish.errors import MmfishError

DATA_KEYS = ("labels", "val_labels")
# The top-level keys that MMEngine reads and that hold text.
RUNNER_KEYS = {
    *("default_scope", "experiment_name", "launcher", "load_from", "log_level"),
    *("runner_type", "sync_bn", "work_dir", "compile"),
}


def is_fish_dataset(dataset: Any) -> bool:
    """Return whether `dataset`, a config or an object, is a `FishDataset`."""
    kind = dataset["type"] if isinstance(dataset, dict) else type(dataset)
    kind = DATASETS.get(kind) if isinstance(kind, str) else kind
    return isinstance(kind, type) and issubclass(kind, FishDataset)


def inject_labels(runner: Runner, dataloader: Any) -> Any:
    """Return the `dataloader` config with the labels set. Without labels, reject unused keys."""
    if not isinstance(dataloader, dict) or not isinstance(dataloader["dataset"], dict):
        return dataloader
    if not is_fish_dataset(dataloader["dataset"]):
        return dataloader
    # `mmfish train` has read the labels already, and leaves them in the message hub.
    train_dataset = (runner.cfg.get("train_dataloader") or {}).get("dataset", {})
    dataset = dataloader["dataset"]
    sources = {
        key: _get_first_value(
            key, runner.message_hub.runtime_info, dataset, runner.cfg, train_dataset
        )
        for key in DATA_KEYS
    }
    if all(value is None for value in sources.values()):
        _reject_unused_keys(runner)
    return {**dataloader, "dataset": {**dataset, **sources}}


def _get_first_value(key: str, *mappings: Any) -> Any:
    return next((mapping[key] for mapping in mappings if mapping.get(key) is not None), None)


def _reject_unused_keys(runner: Runner) -> None:
    for key, value in _list_string_values(runner.cfg.to_dict()):
        top_level = "." not in key and key not in RUNNER_KEYS
        if top_level or key.endswith((*DATA_KEYS, "data_root", "ann_file")):
            raise MmfishError(
                f"The config has {key}={value!r}, which nothing here reads, and no labels. "
                "Name the data with --cfg-options labels=PATH."
            )


def _list_string_values(config: dict[str, Any], prefix: str = "") -> list[tuple[str, str]]:
    entries = []
    for key, value in config.items():
        if isinstance(value, dict):
            entries += _list_string_values(value, f"{prefix}{key}.")
        elif isinstance(value, str):
            entries.append((f"{prefix}{key}", value))
    return entries
