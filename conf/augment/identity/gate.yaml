_target_: anyface_pl.augment.face_crops.CropAugmentation
shift: 0.08
zoom: 0.1
rotate: 10.0
flip: 0.5
degrade: 0.5
colour:
  _target_: anyface_pl.augment.color_jitter.ColorJitter
  hue: 0.05
  saturation: 0.6
  brightness: 0.4
  contrast: 0.4
  grey: 0.15
