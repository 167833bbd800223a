# AnyFace++ n on WIDER FACE from scratch, sized for half an hour on two CPU cores.
# It trains on small crops at the evaluation scale, a long edge of 640.
defaults:
  - override /model: anyface_n
  - override /data: wider
  - override /augment: face_crops

data:
  image_size: 256
  workers: 0

trainer:
  max_steps: 3000
