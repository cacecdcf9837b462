"""A faster weight gradient for depthwise convolutions on x86 CPUs.

oneDNN has no vectorized kernel for it if the filter is wider than 3 or taller than the feature map.
Its fallback took a sixth of the default model's step.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

MAX_NATIVE_KERNEL_WIDTH = 3
MAX_CELL_COUNT = 16 * 16  # of an input map; on larger maps the fallback was measured to be as fast


class _DepthwiseConvolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, stride: Any, padding: Any) -> Tensor:
        ctx.save_for_backward(maps, weight)
        ctx.stride, ctx.padding = stride, padding
        return conv2d(maps, weight, None, stride, padding, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:  # type: ignore[override]
        maps, weight = (tensor.to(gradient.dtype) for tensor in ctx.saved_tensors)
        maps_gradient = torch.ops.aten.convolution_backward(
            *(gradient, maps, weight, None, ctx.stride, ctx.padding, (1, 1), False, (0, 0)),
            *(len(weight), (True, False, False)),
        )[0]
        # The weight gradient is a forward convolution of each channel of each image with its own
        # output gradient, summed over the images.
        planes = maps.permute(2, 3, 0, 1).flatten(2)[None].permute(0, 3, 1, 2)
        filters = gradient.reshape(-1, 1, *gradient.shape[2:])
        products = conv2d(planes, filters, None, 1, ctx.padding, ctx.stride, len(filters))
        products = products[0, :, : weight.shape[2], : weight.shape[3]]
        return maps_gradient, products.reshape(-1, *weight.shape).sum(0), None, None


class DepthwiseConv2d(nn.Conv2d):
    """An `nn.Conv2d` of one filter per channel, with no bias or dilation."""

    def forward(self, maps: Tensor) -> Tensor:
        (height, width), (kernel_height, kernel_width) = maps.shape[2:], self.kernel_size
        if (
            self.training
            and self.weight.requires_grad
            and maps.is_cpu
            and height * width <= MAX_CELL_COUNT
            and (kernel_width > MAX_NATIVE_KERNEL_WIDTH or kernel_height > height)
        ):
            return _DepthwiseConvolution.apply(maps, self.weight, self.stride, self.padding)
        return super().forward(maps)


def accelerate_depthwise_layers(model: nn.Module) -> None:
    """Turn the depthwise layers of `model` into `DepthwiseConv2d`, with the same state."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return
    for layer in model.modules():
        if (
            type(layer) is nn.Conv2d
            and 1 < layer.groups == layer.in_channels == layer.out_channels
            and layer.bias is None
            and (layer.dilation, layer.padding_mode) == ((1, 1), "zeros")
            and not isinstance(layer.padding, str)
        ):
            layer.__class__ = DepthwiseConv2d
