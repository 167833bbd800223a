defaults:
  - base
  - _self_

framing:
  _target_: anyface_pl.augment.scale_samplers.StretchedCrop
  expand: 0.5
  sides: [0.5, 1.0]
