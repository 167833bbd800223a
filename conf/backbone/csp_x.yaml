_target_: anyface_pl.models.backbones.csp.CspNet
stem: 80
widths: [160, 320, 640, 640]
depths: [3, 6, 6, 3]
