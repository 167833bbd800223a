_target_: anyface_pl.models.backbones.csp.CspNet
stem: 16
widths: [32, 64, 128, 256]
depths: [1, 2, 2, 1]
