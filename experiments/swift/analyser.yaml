# The bundled model's third stage. Pass the run of swift/detector_finetune as init=runs/NAME.
defaults:
  - override /model: anyface_swift

init: ???

model:
  freeze_detector: true
  attributes: [age, gender, emotion]
  # Selected on dev by the mean F1 over all domains; see the model card.
  threshold: 0.4

augment:
  colour: {hue: 0.03, saturation: 0.6, brightness: 0.35, contrast: 0.3, grey: 0.2, tint: 0.25}
  cutter: {per_scene: [3, 8], redraw: 0.01}

data:
  mix: utkface:5+fairface:5+fer2013:6+wider:3+cartoon_dexter:1.5+cat_dataset:1.5+chips_thermal:0.4+oxford_pet:0.1+300w:0.7+fgnet:0.3
  batch_size: 24
  workers: 0

trainer:
  max_steps: 7000
  val_check_interval: 7000
