# @package _global_
defaults:
  - override /backbone: efficientnet_b0
  - override /neck: yolov3
  - override /head: yolov3
  - override /loss: yolov3
  - override /augment: landmarks
  - override /optim: adam_plateau

model:
  name: yolov3_landmarks

data:
  image_size: 416
