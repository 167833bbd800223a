# @package _global_
# Shared by the gate and the embedders.
model:
  freeze_backbone: false

data:
  demo_images: null

datamodule:
  _convert_: all
  root: ${data.root}
  mix: ${data.mix}
  temperature: ${data.temperature}
  image_size: ${data.image_size}
  batch_size: ${data.batch_size}
  workers: ${data.workers}
  demo_images: ${data.demo_images}
  seed: ${seed}
  augmentation: ${augment}
  teacher: ${teacher}
  overlap_transfers: ${data.overlap_transfers}
  exclude_near_duplicates: ${data.exclude_near_duplicates}

# instantiate(cfg.module, datamodule=datamodule). Checkpoints store nested nodes uninstantiated.
module:
  _convert_: all
  _recursive_: false
  name: ${model.name}
  optimizer: ${optim}
  init: ${init}
  select: ${select}
  architecture:
    backbone: ${backbone}
  freeze_backbone: ${model.freeze_backbone}
