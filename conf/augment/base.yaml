_target_: anyface_pl.augment.pipeline.Augmentation
mosaic: 0.0
mosaic_until: 0.9
focus: 0.0
translate: 0.0
shear: 0.0
rotate: 0.0
flip: 0.5
min_face: 4
crop_sizes: [56, 384]
colour:
  _target_: anyface_pl.augment.color_jitter.ColorJitter
  hue: 0.015
  saturation: 0.5
  brightness: 0.3
  contrast: 0.2
  grey: 0.03
  tint: 0.0
# The crops for a model with an analyser. `flip` and `colour` apply to them too.
cutter:
  _target_: anyface_pl.augment.face_crops.RandomFaceCrop
  per_scene: [1, 4]
  shift: 0.08
  zoom: 0.2
  rotate: 20.0
  reflect: 0.5
  degrade: 0.15
  redraw: 0.0
# User-defined transforms by name, for the detector's samples and for the analyser's crops:
# +augment.transforms.blur._target_=my_faces.transforms.Blur
transforms: {}
crop_transforms: {}
