_target_: anyface_pl.augment.face_crops.CropAugmentation
shift: 0.04
zoom: 0.07
rotate: 5.0
flip: 0.5
degrade: 0.1
colour:
  _target_: anyface_pl.augment.color_jitter.ColorJitter
  hue: 0.015
  saturation: 0.3
  brightness: 0.25
  contrast: 0.2
  grey: 0.03
