"""Static INT8 quantization of the convolutions of an OpenVINO model.

Activation ranges come from generated images, so any stored model can be quantized, and always with
the same result. The decoding that follows the convolutions stays in float32.
"""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

CALIBRATION_PIXELS = 2**17  # in all generated images; chosen empirically
CALIBRATION_SIZE = 96  # the side of a generated image, unless the graph fixes it
PIXELS_PER_ELLIPSE = 400  # about as dense as the outlines in a crowded school
MIN_RANGE_FRACTION = 1 / 16  # of a tensor's range, for a channel that calibration hardly activates
# Without VNNI, two products are summed in 16 bits, which 8-bit weights would overflow.
MAX_WEIGHT = 63
HEADROOM = 1.5  # scales the calibrated ranges, which real fish exceed; chosen empirically


def quantize_convolutions(model: Any, compile_model: Callable[[Any], Any]) -> None:
    """Insert the FakeQuantize operations from which OpenVINO derives INT8 kernels, in place."""
    import openvino
    from openvino import opset13 as ops

    convolutions = [
        node
        for node in model.get_ordered_ops()
        if node.get_type_name() in ("Convolution", "GroupConvolution")
    ]
    sources = [node.input_value(port) for port in (0, 1) for node in convolutions]
    probe = compile_model(openvino.Model(sources, model.get_parameters()))
    height, width = (
        axis.get_length() if axis.is_static else CALIBRATION_SIZE
        for axis in list(model.input().partial_shape)[1:3]
    )
    statistics = []
    for image in _generate_images(CALIBRATION_PIXELS // (height * width) + 1, height, width):
        values = probe(image[None]).to_tuple()
        channels = (maps[0].reshape(maps.shape[1], -1) for maps in values[: len(convolutions)])
        statistics.append([(rows.min(1), rows.max(1), rows.mean(1)) for rows in channels])

    all_weights = values[len(convolutions) :]
    for node, weights, *rows in zip(convolutions, all_weights, *statistics, strict=True):
        lows, highs, means = np.swapaxes(rows, 0, 1)
        limits = np.maximum(highs, -lows).max(axis=0) + np.float32(1e-6)
        limits = np.maximum(limits, MIN_RANGE_FRACTION * limits.max())
        # Dividing each input channel by a factor, and multiplying its weights by it, evens out the
        # ranges of both. A depthwise convolution has a weight scale for each channel anyway.
        is_depthwise = weights.shape[-3] == 1
        magnitudes = np.abs(weights).max(axis=(-4, -2, -1)).ravel()
        magnitudes = np.maximum(magnitudes, MIN_RANGE_FRACTION * magnitudes.max() + 1e-9)
        factors = limits if is_depthwise else np.sqrt(limits / magnitudes)
        factors = factors * (limits / factors).max() * HEADROOM
        if node.input_value(0).get_node().get_type_name() == "Convert":
            factors = np.full_like(factors, 255)  # uint8 pixels then need no conversion at all
        low, high = np.float32(0 if lows.min() >= 0 else -128 / 127), np.float32(1)
        input_high = factors.reshape(1, -1, 1, 1)
        activations = ops.fake_quantize(
            node.input_value(0), low * input_high, input_high, low, high, 256
        )
        node.input(0).replace_source_output(activations.output(0))

        weights = weights * factors.reshape(*weights.shape[:-4], 1, -1, 1, 1)
        steps = np.abs(weights).max(axis=(-3, -2, -1), keepdims=True).clip(1e-9)
        steps /= 127 if is_depthwise else MAX_WEIGHT
        rounded, limit = np.round(weights / steps) * steps, 127 * steps
        quantized = ops.fake_quantize(ops.constant(rounded), -limit, limit, -limit, limit, 255)
        node.input(1).replace_source_output(quantized.output(0))

        # Rounding the weights shifts the mean of each output channel. A bias cancels that.
        errors = (weights - rounded).sum(axis=(-2, -1))
        biases = (errors * (means.mean(axis=0) / factors).reshape(-1, 1, errors.shape[-1])).sum(
            axis=-1
        )
        consumers = node.output(0).get_target_inputs()
        corrected = ops.add(node, biases.reshape(1, -1, 1, 1))
        for consumer in consumers:
            consumer.replace_source_output(corrected.output(0))
    model.validate_nodes_and_infer_types()


def _generate_images(count: int, height: int, width: int) -> np.ndarray:
    """Return (count, height, width, 3) uint8 images of overlapping ellipses in related colors."""
    random = np.random.RandomState(0)  # unlike Generator, its stream is the same in every release
    images = np.empty((count, height, width, 3), np.uint8)
    for image in images:
        background = random.uniform(40, 215) + random.normal(0, 25, 3)
        image[:] = background.clip(0, 255)
        for _ in range(height * width // PIXELS_PER_ELLIPSE):
            x, y, length, aspect, degrees = random.uniform(
                (0, 0, 6, 0.05, 0), (width, height, 80, 0.4, 180)
            )
            color = (background + random.normal(0, 50) + random.normal(0, 12, 3)).clip(0, 255)
            ellipse = (x, y), (length, aspect * length), degrees
            cv2.ellipse(image, ellipse, color.tolist(), cv2.FILLED, cv2.LINE_AA)
    return images
