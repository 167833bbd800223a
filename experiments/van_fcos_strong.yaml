# VAN-FCOS with the training recipe of SCRFD and YuNet, for comparison with van_fcos_paper: crops from 0.3 to
# 2 times the short side, dynamic assignment, scores that predict IoU, and 640 epochs.
# This recipe reproduces no published result, and has not been run at full length.
# Protocol: WIDER FACE's official one on val, at a long edge of 640.
defaults:
  - override /model: van_fcos
  - override /data: wider
  - override /head: swift
  - override /loss: quality
  - override /augment: scrfd
  - override /optim: adamw

head:
  expansion: 2

model:
  threshold: 0.4

data:
  batch_size: 32

trainer:
  max_epochs: 640
