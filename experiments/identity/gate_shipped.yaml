# gate_cpu's recipe on a MobileNetV3-Small, whose checkpoint is under 4 MB.
defaults:
  - identity/gate_cpu
  - _self_

backbone:
  name: mobilenetv3_small_100.lamb_in1k

data:
  image_size: 96

trainer:
  max_steps: 1000
  val_check_interval: 1000
