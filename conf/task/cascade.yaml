# @package _global_
data:
  crops_per_sample: 4
  demo_images: null

datamodule:
  _target_: anyface_pl.training.datamodules.detection.DetectionDataModule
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
  exclude_near_duplicates: ${data.exclude_near_duplicates}
  teacher: ${teacher}
  overlap_transfers: ${data.overlap_transfers}
  cache: ${data.cache}
  # The windows are sampled on the host.
  augment_on_device: false
  crops_per_sample: ${data.crops_per_sample}
  scheme: five
  attributes: []

# instantiate(cfg.module, datamodule=datamodule). Checkpoints store nested nodes uninstantiated.
module:
  _target_: anyface_pl.training.modules.mtcnn.MtcnnModule.from_datamodule
  _convert_: all
  _recursive_: false
  name: ${model.name}
  optimizer: ${optim}
  init: ${init}
  select: ${select}
  size: ${model.size}
  architecture:
    stages: ${model.stage}
    smallest_face: ${model.smallest_face}
    factor: ${model.factor}
    thresholds: ${model.thresholds}
  windows_per_image: ${model.windows}
  hard_example_fraction: ${model.hardest}
  loss_weights: ${model.gains}
