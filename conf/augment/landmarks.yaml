# One large face per image, rotated and translated but always visible.
defaults:
  - base
  - _self_

focus: 1.0
translate: 0.15
shear: 3.0
rotate: 15.0
framing:
  _target_: anyface_pl.augment.scale_samplers.RandomScale
  long_side: ${model.size}
  scale: [0.7, 1.4]
  close_ups: 0.0
