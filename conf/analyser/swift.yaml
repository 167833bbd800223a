_target_: anyface_pl.models.analyser.Analyser
# The edge length of the input crop, in pixels.
size: 64
width: 128
backbone:
  _target_: anyface_pl.models.backbones.resnet.ResNet
  stem: 16
  widths: [32, 64, 96, 128]
  depths: [1, 1, 1, 0]
