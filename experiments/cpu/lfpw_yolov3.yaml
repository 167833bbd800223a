# 68 landmarks on LFPW alone, sized for half an hour on two CPU cores.
defaults:
  - override /model: yolov3_landmarks
  - override /backbone: timm
  - override /optim: adamw

backbone:
  name: resnet18.a1_in1k
  pretrained: true

neck:
  width: 48
  depth: 1

# One positive for each face is too few for 800 images and a short run.
loss:
  assigner: simota
  score: quality_focal
  landmarks: wing
  gains: {box: 2.0, landmarks: 2.0}

optim:
  lr: 0.002

data:
  mix: 300w
  image_size: 192
  workers: 0

select: 300w/nme

trainer:
  max_steps: 2000
