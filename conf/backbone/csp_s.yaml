_target_: anyface_pl.models.backbones.csp.CspNet
stem: 32
widths: [64, 128, 256, 512]
depths: [1, 2, 2, 1]
