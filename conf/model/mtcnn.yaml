# @package _global_
defaults:
  - override /task: cascade
  - override /augment: face_crops

model:
  name: mtcnn
  # 1 is P-Net, 2 R-Net and 3 O-Net. Stages 2 and 3 need init=, the run of the previous stage.
  stage: 1
  size: 640
  # The minimum face size, in pixels at model.size.
  smallest_face: 20
  factor: 0.709
  # The score thresholds of P-Net and R-Net.
  thresholds: [0.6, 0.7]
  # Training windows cropped from each image.
  windows: 64
  # Hard example mining: the fraction of windows, by highest loss, in the face term.
  hardest: 0.7
  gains: {face: 1.0, box: 2.0, landmarks: 4.0}

data:
  image_size: 256
  batch_size: 8

optim:
  lr: 0.002
