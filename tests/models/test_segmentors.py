import numpy as np
import pytest
import torch
from mmengine.structures import BaseDataElement
from torch import nn

import mmfish.plugin  # noqa: F401
from mmfish.datasets.mask_dataset import FishMaskDataset
from mmfish.errors import MmfishError
from mmfish.inference.mask_predictor import MaskDatasetStats
from mmfish.io.labels import read_labels
from mmfish.io.media.images import write_image
from mmfish.models.losses import MaskLoss
from mmfish.models.segmentors import DilatedUNet
from mmfish.synthetic import Scene, Swimmer


def list_convolutions(module):
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Conv2d)]
    return [(layer.out_channels, layer.kernel_size[0], layer.dilation[0]) for layer in layers]


def test_dilated_unet_layers_match_paper():
    with torch.device("meta"):
        model, plain = DilatedUNet(), DilatedUNet(dilated=False)
    assert list_convolutions(model.encoders[1]) == [(128, 3, 1), (128, 3, 2), (128, 1, 1)]
    assert list_convolutions(model.encoders[4]) == [(1024, 3, 1)] * 2
    assert list_convolutions(model.decoders[2]) == [(256, 3, 1)] * 2
    assert list_convolutions(model.decoders[0]) == [(64, 3, 2), (64, 1, 1), (64, 3, 1)]
    assert list_convolutions(model.head) == [(2, 3, 1), (1, 1, 1)]
    assert {dilation for _, _, dilation in list_convolutions(plain)} == {1}
    assert sum(weight.numel() for weight in plain.parameters()) == 31_031_685


@pytest.mark.parametrize("dilated", [True, False])
def test_dilated_unet_overfits_one_image(dilated):
    torch.manual_seed(0)
    model = DilatedUNet(dilated, channels=4)
    model.init_weights()
    mask = torch.from_numpy(Scene([Swimmer(32, 16, 10, 50, girth=1.5)], (64, 32)).mask(0))
    image = (60 + 120 * mask[..., None] + 20 * torch.rand(32, 64, 3)).byte()
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(160):
        optimizer.zero_grad()
        model([image], [BaseDataElement(gt_mask=mask.numpy())], mode="loss")["loss_mask"].backward()
        optimizer.step()
    predictions = model.eval()([image])[0] > 0
    assert (predictions & mask).sum() / (predictions | mask).sum() > 0.9


def test_state_dict_restores_dataset_stats():
    trained, fresh = DilatedUNet(channels=2), DilatedUNet(channels=2)
    with pytest.raises(MmfishError, match="not been fitted"):
        fresh.build_predictor()
    trained.adapt(MaskDatasetStats(200, 128, ("cobia",)))
    fresh.load_state_dict(trained.state_dict())
    assert fresh.prior == MaskDatasetStats(200, 128, ("cobia",))


def test_extent_loss_penalizes_missing_tip():
    mask = torch.zeros(1, 40, 80)
    mask[:, 10:30, 10:60] = mask[:, 20, 60:70] = 1
    missing_tip, missing_corner = 10 * (2 * mask - 1), 10 * (2 * mask - 1)
    missing_tip[:, 20, 60:70] = missing_corner[:, 10, 20:30] = -10
    lost, other = (MaskLoss(extent=1)(logits, mask) for logits in (missing_tip, missing_corner))
    assert lost["loss_mask"].item() == pytest.approx(other["loss_mask"].item(), rel=1e-4)
    assert lost["loss_extent"] > 100 * other["loss_extent"]


@pytest.mark.parametrize(
    "steps",
    [
        [{"type": "mmfish.RandomMaskCrop", "size": (320, 160), "coarse_probability": 0.3}],
        [
            {"type": "mmfish.ResizeLongSide", "size": (320, 256)},
            {"type": "mmfish.RandomContrast", "factors": (0.9, 1.1)},
            {"type": "mmfish.RandomWarp"},
        ],
    ],
    ids=["nano", "paper"],
)
def test_augmented_masks_align_with_pixels(tmp_path, steps):
    for name, swimmers in {"fish": [Swimmer(250, 320, 70, 330)], "empty": []}.items():
        mask = (Scene(swimmers, (480, 640)).instances >= 0) * np.uint8(200)
        write_image(tmp_path / "images" / f"{name}.png", mask)
        write_image(tmp_path / "masks" / f"{name}.png", mask)
    pipeline = [*steps, {"type": "mmfish.PackMaskInputs"}]
    dataset = FishMaskDataset(pipeline, labels=read_labels(tmp_path))
    np.random.seed(0)
    assert not dataset[0]["data_samples"].gt_mask.any()
    for sample in (dataset[1] for _ in range(20)):
        bright, mask = sample["inputs"].numpy()[..., 0] > 100, sample["data_samples"].gt_mask > 0
        assert (bright & mask).sum() / (bright | mask).sum() > 0.93
