_target_: anyface_pl.models.backbones.resnet.ResNet
patch: 5
stem: 16
widths: [32, 48, 64, 96]
depths: [0, 1, 2, 1]
