# The bundled model's second stage: a deeper detector learns more WIDER FACE events, anime and dogs.
# Pass the run of swift/detector as init=runs/NAME.
defaults:
  - swift/detector
  - _self_

init: ???

backbone:
  depths: [0, 1, 2, 3]

model:
  keep_outputs: false

augment:
  mosaic: 0.5

data:
  mix: wider:11+icartoonface_yolo:2.6+oxford_pet:1.3+mafa:0.6+chips_thermal:0.6+cartoon_dexter:0.35+cat_dataset:0.15+noface_negatives:0.4+fairface:0.4+utkface:0.15+rafdb_aligned:0.1+fer2013:0.1+anime_crops:0.08+fgnet:0.05
  face_count_exponent: 0.33
  double_every: 12

optim:
  lr: 0.005

trainer:
  max_steps: 21000
  val_check_interval: 21000
