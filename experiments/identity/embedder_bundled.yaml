# The bundled embedder, distilled from teacher=MODEL on one CPU core.
# Each dataset is the output of `anyface align`. None contains a named person of LFW.
defaults:
  - override /model: facenet
  - override /backbone: swift
  - override /optim: muon

teacher: ???

backbone:
  patch: null
  stem: 24
  widths: [48, 96, 152]
  depths: [1, 2, 2]

model:
  name: anyface_embedder
  pooling: flatten
  average_mirror: true
  similarity_gain: 10

augment: {shift: 0.02, zoom: 0.03, rotate: 3.0}

data:
  mix: fairface_landmarks:3+utkface_landmarks:1.8+pins_landmarks:1.6+cfp_landmarks:0.5
  image_size: 64
  batch_size: 256
  workers: 0

optim:
  lr: 0.004

trainer:
  max_steps: 4400
  val_check_interval: 4400
