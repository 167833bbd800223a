# Labels that only dataset recipes declare: nine cat landmarks, and cartoon character names.
defaults:
  - override /model: anyface_swift

init: anyface_swift

model:
  size: 256

data:
  mix: cat_dataset+cartoon_dexter
  image_size: 192
  workers: 0

optim:
  lr: 0.002

trainer:
  max_steps: 1000
  val_check_interval: 500
