# The bundled model's last stage: the analyser also learns RAF-DB, anime faces and dogs.
# Pass the run of swift/analyser as init=runs/NAME.
defaults:
  - swift/analyser
  - _self_

analyser:
  backbone:
    depths: [1, 1, 2, 0]

# Weaker augmentation than swift/analyser's, since the errors on train and dev are equal.
augment:
  colour: {hue: 0.015, saturation: 0.4, brightness: 0.25, contrast: 0.2, grey: 0.1, tint: 0.1}
  cutter: {shift: 0.06, zoom: 0.15, rotate: 12.0, degrade: 0.08}

loss:
  gains: {domain: 0.5, age: 0.7, gender: 0.7}

data:
  mix: utkface:6+fairface:2.5+rafdb_aligned:4+fer2013:3+wider:3+icartoonface_yolo:2+oxford_pet:1.5+chips_thermal:0.6+300w:0.7+cat_dataset:0.3+cartoon_dexter:0.4+mafa:0.3+fgnet:0.2
  batch_size: 32

optim:
  lr: 0.003

trainer:
  max_steps: 6000
  val_check_interval: 6000
