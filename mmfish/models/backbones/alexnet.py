"""The network of DeepPose."""

from torch import Tensor, nn

from mmfish.registry import MODELS


@MODELS.register_module()
class DeepPoseAlexNet(nn.Module):
    """Five convolutions and two linear layers: (B, 3, side, side) to ((B, C),).

    MMPose's AlexNet has neither the local response normalization nor the linear layers.

    Args:
        side: The side of the square input, in pixels.
        width: A multiplier for the channels of every layer.
        dropout: The dropout probability after each linear layer.
    """

    def __init__(self, side: int = 256, width: float = 1.0, dropout: float = 0.5) -> None:
        super().__init__()
        first, second, third, channels = (round(width * count) for count in (96, 256, 384, 4096))
        grid_side = side // 32 - 1

        def build_conv(
            in_channels: int, out_channels: int, kernel: int, stride: int = 1
        ) -> list[nn.Module]:
            return [nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2), nn.ReLU()]

        def build_linear(in_channels: int) -> list[nn.Module]:
            return [nn.Linear(in_channels, channels), nn.ReLU(), nn.Dropout(dropout)]

        self.layers = nn.Sequential(
            *(*build_conv(3, first, 11, stride=4), nn.LocalResponseNorm(5), nn.MaxPool2d(3, 2)),
            *(*build_conv(first, second, 5), nn.LocalResponseNorm(5), nn.MaxPool2d(3, 2)),
            *(
                *build_conv(second, third, 3),
                *build_conv(third, third, 3),
                *build_conv(third, second, 3),
            ),
            *(
                nn.MaxPool2d(3, 2),
                nn.Flatten(),
                *build_linear(second * grid_side**2),
                *build_linear(channels),
            ),
        )

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.layers(images),)
