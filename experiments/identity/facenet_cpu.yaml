# A small embedder, sized for a few minutes on one CPU core. No person is in two splits of its set.
defaults:
  - override /model: facenet
  - override /backbone: identity/pretrained

backbone:
  name: resnet18.a1_in1k

data:
  mix: lfw_view1
  image_size: 64
  batch_size: 72
  photos_per_person: 3
  workers: 0

trainer:
  max_steps: 600
  val_check_interval: 600
