# @package _global_
defaults:
  - override /backbone: swift
  - override /neck: swift
  - override /head: swift
  - override /analyser: swift
  - override /loss: quality
  - override /augment: face_crops
  - override /optim: muon

model:
  name: anyface_swift
  size: 640

data:
  image_size: 256
