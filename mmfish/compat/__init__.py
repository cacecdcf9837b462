"""Workarounds for the OpenMMLab stack. Importing this package supplies its missing modules."""

from mmfish.compat.mmcv_ops import install_fallback_ops
from mmfish.compat.mmdet_support import import_mmdet
from mmfish.compat.mmpose_support import install_xtcocotools

install_fallback_ops()
install_xtcocotools()
import_mmdet()
