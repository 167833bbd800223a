_target_: anyface_pl.models.backbones.van.Van
widths: [64, 128, 320, 512]
depths: [2, 2, 4, 2]
mlp_ratios: [8, 8, 4, 4]
