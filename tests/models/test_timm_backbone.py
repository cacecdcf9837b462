import torch
from torch import nn

from mmfish.models.backbones import TimmBackbone


def test_unseen_color_gain_is_bounded():
    torch.manual_seed(0)
    backbone = TimmBackbone("mobilenetv4_conv_small.e2400_r224_in1k", (8, 16), pretrained=False)
    block = next(part for part in backbone.modules() if hasattr(part, "dw_mid")).dw_mid.eval()
    assert isinstance(block.bn, nn.BatchNorm2d)
    block.bn.running_var.zero_()  # as after training that excited none of its channels
    features = torch.rand(1, block.conv.in_channels, 8, 8)
    assert block(features).max() < 100 * block.conv(features).max()


def test_raw_pixels_give_the_features_of_normalized_ones(monkeypatch):
    def create_seeded_network(self, pretrained):
        torch.manual_seed(0)
        return create_network(self, pretrained=False)

    create_network = TimmBackbone._create_network
    monkeypatch.setattr(TimmBackbone, "_create_network", create_seeded_network)
    images, features = 255 * torch.rand(1, 3, 64, 64), []
    for normalize in (True, False):
        backbone = TimmBackbone("mobilenetv4_conv_small.e2400_r224_in1k", (4,), normalize=normalize)
        backbone.init_weights()
        features.append(backbone.eval()(images)[0][..., 2:, 2:])  # the padding differs
    assert (features[0] - features[1]).norm() < 0.03 * features[0].norm()
