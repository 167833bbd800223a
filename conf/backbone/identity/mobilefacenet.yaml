# With a global depthwise convolution on 112-pixel crops, this is the network of Chen et al. 2018.
_target_: anyface_pl.models.backbones.mobilefacenet.MobileFaceNet
stem: 64
widths: [64, 128, 128]
depths: [4, 6, 2]
out_channels: 512
