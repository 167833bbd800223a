# @package _global_
head:
  _target_: anyface_pl.models.heads.fcos.FcosHead
  depth: 1
  expansion: 1

model:
  strides: [8, 16, 32, 64, 128]
