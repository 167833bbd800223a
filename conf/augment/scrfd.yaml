defaults:
  - base
  - _self_

focus: 1.0
colour: {hue: 0.05, contrast: 0.5}
framing:
  _target_: anyface_pl.augment.scale_samplers.SquareCrop
  sides: [0.3, 0.45, 0.6, 0.8, 1.0, 1.2, 1.4, 1.6, 1.8, 2.0]
