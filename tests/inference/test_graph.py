from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import onnxruntime
import pytest

from mmfish.errors import MmfishError
from mmfish.inference.backends.graph import CUDA_PROVIDER, load_graph

CPU_PROVIDER = "CPUExecutionProvider"


@pytest.fixture
def gpu_build(monkeypatch):
    """A GPU build of ONNX Runtime, whose sessions fall back to the CPU."""
    runtime = MagicMock()
    runtime.get_available_providers.return_value = [CUDA_PROVIDER, CPU_PROVIDER]
    runtime.InferenceSession.return_value.get_providers.return_value = [CPU_PROVIDER]
    for name in ("get_available_providers", "preload_dlls", "InferenceSession"):
        monkeypatch.setattr(onnxruntime, name, getattr(runtime, name), raising=False)
    return runtime


def test_cuda_runtime_fails_if_the_session_falls_back_to_the_cpu(gpu_build):
    with pytest.raises(MmfishError, match="could not initialize CUDA"):
        load_graph(b"", "cuda")


def test_auto_runtime_warns_of_the_fallback(gpu_build, caplog):
    load_graph(b"", "auto")
    assert "runs on the CPU" in caplog.text


def test_cuda_libraries_are_preloaded_before_the_session(gpu_build, caplog):
    gpu_build.InferenceSession.return_value.get_providers.return_value = [CUDA_PROVIDER]
    load_graph(b"", "cuda")
    calls = [name for name, _, _ in gpu_build.mock_calls]
    assert calls.index("preload_dlls") < calls.index("InferenceSession")
    assert not caplog.records


def test_cuda_runtime_names_the_gpu_extra_on_a_cpu_build(gpu_build):
    gpu_build.get_available_providers.return_value = [CPU_PROVIDER]
    with pytest.raises(MmfishError, match=r"\[gpu\] extra"):
        load_graph(b"", "cuda")


def test_cuda_graph_pads_to_a_fixed_batch_only_if_it_has_a_batch_axis(gpu_build):
    session = gpu_build.InferenceSession.return_value
    session.get_providers.return_value = [CUDA_PROVIDER]
    session.run.side_effect = lambda _, feed: [feed["pixels"][:, 0, 0]]
    for batch_axis, expected_size in ((1, 1), ("images", 4)):
        session.get_inputs.return_value = [SimpleNamespace(name="pixels", shape=[batch_axis])]
        (output,) = load_graph(b"", "cuda")(np.ones((1, 256, 256, 3), np.uint8))
        assert output.shape == (1, 3)
        assert len(session.run.call_args.args[1]["pixels"]) == expected_size


def test_openvino_matches_onnxruntime_at_every_batch_size(keypoint_model):
    onnx = (keypoint_model / "second_look.onnx").read_bytes()
    graph, reference = load_graph(onnx, "openvino"), load_graph(onnx, "onnxruntime")
    crops = np.random.default_rng(0).integers(256, size=(37, 32, 96, 3), dtype=np.uint8)
    results = {count: graph(crops[-count:]) for count in (4, 1, 37, 16, 5)}
    for count, outputs in results.items():
        for actual, expected in zip(outputs, reference(crops[-count:]), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-3)
