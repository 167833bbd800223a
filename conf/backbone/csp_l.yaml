_target_: anyface_pl.models.backbones.csp.CspNet
stem: 64
widths: [128, 256, 512, 512]
depths: [3, 6, 6, 3]
