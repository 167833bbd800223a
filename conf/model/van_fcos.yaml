# @package _global_
defaults:
  - override /backbone: van_realloc
  - override /neck: fpn
  - override /head: fcos_quad
  - override /loss: fcos
  - override /augment: van_fcos
  - override /optim: adam_steps

model:
  name: van_fcos
  # Scores are multiplied by centerness.
  threshold: 0.3
