defaults:
  - base
  - _self_

mosaic: 1.0
focus: 0.5
translate: 0.1
shear: 2.0
framing:
  _target_: anyface_pl.augment.scale_samplers.RandomScale
  long_side: ${model.size}
  scale: [0.5, 1.5]
  close_ups: 0.1
