# @package _global_
# Synthetic faces, generated on first use.
data:
  root: ${oc.env:XDG_CACHE_HOME,${oc.env:HOME,.}/.cache}/anyface_pl/demo-${data.demo_images}
  mix: demo
  demo_images: 1200
  image_size: 128
  workers: 0

model:
  size: ${data.image_size}

trainer:
  max_steps: 1500
