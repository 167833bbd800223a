# Residual basic blocks with the widths and the MAC count of van_realloc.
_target_: anyface_pl.models.backbones.resnet.ResNet
stem: 16
widths: [24, 48, 48, 80]
depths: [1, 1, 4, 3]
