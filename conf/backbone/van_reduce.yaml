_target_: anyface_pl.models.backbones.van.Van
widths: [16, 16, 40, 64]
depths: [3, 3, 5, 2]
mlp_ratios: [0.25, 0.25, 0.25, 0.25]
