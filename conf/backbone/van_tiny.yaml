_target_: anyface_pl.models.backbones.van.Van
widths: [32, 64, 160, 256]
depths: [3, 3, 5, 2]
mlp_ratios: [8, 8, 4, 4]
