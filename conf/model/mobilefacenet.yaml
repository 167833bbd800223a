# @package _global_
# MobileFaceNet (Chen, Liu, Gao and Han 2018), trained with ArcFace.
defaults:
  - facenet
  - override /backbone: identity/mobilefacenet
  - _self_

model:
  name: mobilefacenet
  pooling: depthwise
  loss: arcface
  margin: 0.5

data:
  image_size: 112
  photos_per_person: 2
