# Crops around faces, for a data.image_size much smaller than model.size.
defaults:
  - base
  - _self_

mosaic: 0.3
focus: 0.85
translate: 0.05
rotate: 4.0
framing:
  _target_: anyface_pl.augment.scale_samplers.RandomScale
  long_side: ${model.size}
  scale: [0.6, 2.0]
  close_ups: 0.25
  overviews: 0.1
