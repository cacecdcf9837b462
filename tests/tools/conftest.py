"""A simulated GPU, which detects tensors on the wrong device and host synchronization."""

import traceback
from contextlib import nullcontext

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map

aten = torch.ops.aten
DEVICE = torch.device("meta")
INDEXING_OPS = aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_
# Their results, or the shapes of those, must be read by the host.
SYNCHRONIZING_OPS = {
    *(aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.masked_scatter_backward),
    *(aten._unique2, aten.unique_dim, aten.equal, aten.bincount),
}


class DeviceTensor(torch.Tensor):
    """Claims to be on `DEVICE`, and keeps its values in the CPU tensor `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, host.shape, dtype=host.dtype, device=DEVICE, **layout
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return SimulatedGpu().__torch_dispatch__(func, types, args, kwargs)


class SimulatedGpu(TorchDispatchMode):
    """Applies CUDA's rules for mixing devices, and lists where CUDA would block the host."""

    def __init__(self):
        super().__init__()
        self.synchronizations = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, op = kwargs or {}, func.overloadpacket
        tensors = [leaf for leaf in tree_flatten((args, kwargs))[0] if torch.is_tensor(leaf)]
        assert all(tensor.is_cpu or isinstance(tensor, DeviceTensor) for tensor in tensors), func
        has_device_input = any(isinstance(tensor, DeviceTensor) for tensor in tensors)
        host_inputs = [tensor for tensor in tensors if tensor.is_cpu and tensor.dim()]
        is_on_device = kwargs["device"] == DEVICE if kwargs.get("device") else has_device_input
        if not (has_device_input or is_on_device):
            return func(*args, **kwargs)
        if op is aten._to_copy:
            is_upload = is_on_device and kwargs.get("non_blocking")
            is_blocking = is_on_device != has_device_input and not is_upload
        elif op in INDEXING_OPS and isinstance(args[0], DeviceTensor):
            has_mask = any(index is not None and index.dtype == torch.bool for index in args[1])
            is_blocking = has_mask or any(tensor.is_cpu for tensor in tensors)
        elif op is aten.copy_:
            is_blocking = bool(host_inputs)
        else:
            assert not host_inputs or kwargs.get("device"), f"{func} mixes devices"
            is_blocking = op in SYNCHRONIZING_OPS
        if is_blocking:
            self._record_synchronization(func)
        host_args, host_kwargs = tree_map(_to_host, (args, kwargs))
        result = func(*host_args, **host_kwargs)
        if args and torch.is_tensor(args[0]) and func.name().split(".")[0].endswith("_"):
            return args[0]
        return tree_map(_to_device, result) if is_on_device else result

    def _record_synchronization(self, func):
        frames = [frame for frame in traceback.extract_stack() if "/mmfish/" in frame.filename]
        location = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else "backward"
        self.synchronizations.add(f"{func} at {location}")


class HostValuesMode(TorchFunctionMode):
    """Handles the calls that read or write Python values without torch's dispatcher."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.Tensor.tolist:
            return args[0].cpu().tolist()
        if func is torch.Tensor.new_tensor:
            func, kwargs = torch.tensor, {"dtype": args[0].dtype, "device": args[0].device} | kwargs
            args = args[1:]
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            return func(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        if func is torch.Tensor.__getitem__ and isinstance(args[1], tuple):
            args = args[0], tuple(torch.tensor(i) if isinstance(i, list) else i for i in args[1])
        if func is torch.Tensor.__setitem__ and isinstance(args[2], int | float):
            args = *args[:2], torch.full((), args[2], dtype=args[0].dtype)
        return func(*args, **kwargs)


def _to_host(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.host if isinstance(value, DeviceTensor) else value


def _to_device(value):
    return DeviceTensor(value) if torch.is_tensor(value) else value


@pytest.fixture
def simulate_gpu(monkeypatch):
    """Returns a function that calls its argument on the simulated GPU, and returns the result
    and the synchronizations."""
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: nullcontext())

    def call_on_gpu(function):
        with HostValuesMode(), SimulatedGpu() as gpu:
            return function(DEVICE), gpu.synchronizations

    return call_on_gpu
