# SCRFD-2.5G's widths and depths. The MLP ratio is fitted to the paper's MAC count.
_target_: anyface_pl.models.backbones.van.Van
widths: [24, 48, 48, 80]
depths: [3, 5, 3, 2]
mlp_ratios: [1, 1, 1, 1]
