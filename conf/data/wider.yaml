# @package _global_
data:
  mix: wider

# The benchmark's input size. A smaller data.image_size trains on crops at this scale.
model:
  size: 640
