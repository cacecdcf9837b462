import threading
import time
from itertools import count, islice
from unittest.mock import Mock

import pytest

from mmfish.inference import pool
from mmfish.inference.backends.graph import graph_thread_count
from mmfish.inference.model import Model
from mmfish.inference.workers import limit_cores


@pytest.fixture
def loaded_models(monkeypatch):
    loaded = []
    monkeypatch.setattr(pool, "count_usable_cores", lambda: 3)
    monkeypatch.setattr(pool, "load_model", lambda *_: loaded.append([]) or loaded[-1])
    return loaded


def test_results_keep_their_order_and_the_workers_share_one_model(loaded_models):
    def process_item(model, item):
        model.append(threading.get_ident())
        time.sleep(0.002 * (item % 3))
        return item

    assert list(pool.ModelPool("m").map(process_item, range(40))) == list(range(40))
    assert len(loaded_models) == 1
    assert 1 < len(set(loaded_models[0])) <= 3


def test_loaded_model_is_used_without_loading_copies(loaded_models):
    model = Mock(spec=Model)
    assert set(pool.ModelPool(model).map(lambda instance, _: instance, range(9))) == {model}
    assert not loaded_models


@pytest.mark.parametrize(("core_count", "expected"), [(1, (1, 1)), (3, (3, 1)), (16, (4, 4))])
def test_cores_are_divided_among_workers_and_their_graphs(core_count, expected):
    with limit_cores(core_count):
        models = pool.ModelPool(Mock(spec=Model))
    thread_counts = models.map(lambda *_: graph_thread_count.get(), [None])
    assert (models.worker_count, *thread_counts) == expected


def test_prefetch_is_bounded_and_an_error_is_raised_in_order(loaded_models):
    items = count()
    results = pool.ModelPool("m").map(lambda _, item: 1 / (10 - item), items)
    assert len(list(islice(results, 10))) == 10
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert next(items) <= 15
