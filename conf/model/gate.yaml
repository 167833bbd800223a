# @package _global_
# Classifies a face crop as human, cartoon or animal.
defaults:
  - override /task: crops
  - override /backbone: identity/pretrained
  - override /augment: identity/gate

model:
  name: gate

data:
  image_size: 96
  batch_size: 32
  # The probability that a human face is cartoonized and labeled as a cartoon.
  redraw: 0.3

datamodule:
  _target_: anyface_pl.training.datamodules.recognition.GateDataModule
  redraw: ${data.redraw}

optim:
  lr: 0.0005

trainer:
  max_epochs: 5

module:
  _target_: anyface_pl.training.modules.recognition.GateModule.from_datamodule
