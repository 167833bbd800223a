# The bundled model's first stage: boxes and scores for every domain.
defaults:
  - override /model: anyface_swift
  - override /analyser: none

model:
  scheme: null
  attributes: []

augment:
  colour: {hue: 0.03, saturation: 0.6, brightness: 0.4, contrast: 0.3, grey: 0.1}

data:
  # Scooby-Doo is excluded, to evaluate an unseen cartoon style.
  mix: wider:12+cartoon_dexter:0.8+cat_dataset:0.8+chips_thermal:0.7+oxford_pet:0.05+fairface:0.8+utkface:0.3+fer2013:0.25+fgnet:0.05
  workers: 0

trainer:
  max_steps: 48000
  val_check_interval: 12000
