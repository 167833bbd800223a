defaults:
  - base
  - _self_

flip: 0.0
colour: {hue: 0, saturation: 0, brightness: 0, contrast: 0, grey: 0}
cutter: {shift: 0, zoom: 0, rotate: 0, reflect: 0, degrade: 0}
framing:
  _target_: anyface_pl.augment.scale_samplers.RandomScale
  long_side: ${model.size}
  scale: [1.0, 1.0]
  close_ups: 0.0
