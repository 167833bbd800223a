_target_: anyface_pl.models.backbones.csp.CspNet
stem: 48
widths: [96, 192, 384, 576]
depths: [2, 4, 4, 2]
