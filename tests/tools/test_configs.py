"""Every config that ships, and every row of every table."""

from pathlib import Path

import pytest
import torch
import yaml
from experiment_tables.plan import build_row_config
from experiment_tables.table import read_table
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.evaluator import Evaluator
from mmengine.registry import DATASETS, MODELS, DefaultScope

import mmfish.plugin  # noqa: F401

ROOT = Path(__file__).parents[2]
CONFIGS = sorted(path for path in ROOT.glob("configs/**/*.py") if "_base_" not in path.parts)
TABLES = sorted(ROOT.glob("configs/**/table*.yml"))
BUILT = set()


def get_relative_path(path):
    return path.relative_to(ROOT).as_posix()


def build_components(config):
    """On the meta device, where the largest network takes no memory."""
    config = Config(config)
    if "mmrotate." in repr(config.model):
        pytest.importorskip("mmrotate")
    with DefaultScope.overwrite_default_scope(config.default_scope):
        if repr(config.model) not in BUILT:
            with torch.device("meta"):
                assert any(True for _ in MODELS.build(config.model).parameters())
            BUILT.add(repr(config.model))
        for loader in (config.train_dataloader, config.test_dataloader):
            assert DATASETS.get(loader.dataset.type)
            assert Compose(loader.dataset.pipeline).transforms
        assert Evaluator(config.test_evaluator).metrics


@pytest.mark.parametrize("path", CONFIGS, ids=get_relative_path)
def test_config_builds(path):
    build_components(Config.fromfile(path).to_dict())


@pytest.mark.parametrize("path", TABLES, ids=get_relative_path)
def test_table_rows_are_distinct_and_build(path):
    for small in (False, True):
        configs = [build_row_config(row) for row in read_table(path, small).rows]
        assert len(set(map(repr, configs))) == len(configs)
    for config in configs[:: len(configs) // 8 + 1]:
        build_components(config)


def test_model_index_lists_every_config():
    [name] = yaml.safe_load((ROOT / "model-index.yml").read_text())["Import"]
    index = yaml.safe_load((ROOT / name).read_text())
    assert sorted(model["Config"] for model in index["Models"]) == sorted(
        map(get_relative_path, CONFIGS)
    )
    assert len({model["Name"] for model in index["Models"]}) == len(CONFIGS)
    collections = {collection["Name"] for collection in index["Collections"]}
    assert {model["In Collection"] for model in index["Models"]} == collections
