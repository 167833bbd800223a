# @package _global_
model:
  # The long edge, in pixels, to which the trained model resizes an image.
  size: ${data.image_size}
  # How evaluation resizes an image: long, full, or a fixed size such as 640x480.
  resize: long
  strides: [8, 16, 32]
  # A landmark scheme, null for no landmarks, or auto: the datasets' common scheme, else five.
  scheme: auto
  # A list of attribute names, or auto: all that the datasets label.
  attributes: auto
  # Domains that have a score output even if no dataset contains them.
  domains: []
  # Label animals and cartoons with age 101 and "unsure", as the AnyFace++ paper does.
  unsure: false
  # The default score threshold and NMS IoU of the model. null is the value of init, or else 0.4.
  threshold: null
  nms_iou: null
  # Inherit the domains, landmarks and attributes of init that the data has no labels for.
  keep_outputs: true
  # Deepen each backbone to that of init, if they differ only in depths.
  keep_depths: true
  # The long edge, in pixels, at which datasets of face crops are evaluated.
  crop_size: 96
  freeze_backbone: false
  # Train only the analyser, and freeze the detector of init.
  freeze_detector: false

data:
  # The number of face crops that are pasted into one training sample.
  crops_per_sample: 6
  # The interval, in steps, between batches of twice image_size, which contain larger faces.
  double_every: null
  # Within a dataset, sample each image in proportion to its face count to this power (0 to 1).
  face_count_exponent: null
  demo_images: null

datamodule:
  _target_: anyface_pl.training.datamodules.detection.DetectionDataModule
  _convert_: all
  root: ${data.root}
  mix: ${data.mix}
  temperature: ${data.temperature}
  face_count_exponent: ${data.face_count_exponent}
  image_size: ${data.image_size}
  batch_size: ${data.batch_size}
  workers: ${data.workers}
  demo_images: ${data.demo_images}
  seed: ${seed}
  augmentation: ${augment}
  exclude_near_duplicates: ${data.exclude_near_duplicates}
  teacher: ${teacher}
  cache: ${data.cache}
  augment_on_device: ${data.augment_on_device}
  overlap_transfers: ${data.overlap_transfers}
  double_every: ${data.double_every}
  analyser_size: ${oc.select:analyser.size,null}
  crops_only: ${model.freeze_detector}
  crops_per_sample: ${data.crops_per_sample}
  scheme: ${model.scheme}
  attributes: ${model.attributes}
  domains: ${model.domains}
  unsure: ${model.unsure}

# instantiate(cfg.module, datamodule=datamodule). Checkpoints store nested nodes uninstantiated.
module:
  _target_: anyface_pl.training.modules.detection.DetectionModule.from_datamodule
  _convert_: all
  _recursive_: false
  name: ${model.name}
  optimizer: ${optim}
  init: ${init}
  select: ${select}
  architecture:
    backbone: ${backbone}
    neck: ${neck}
    head: ${head}
    analyser: ${analyser}
    strides: ${model.strides}
  size: ${model.size}
  crop_size: ${model.crop_size}
  threshold: ${model.threshold}
  nms_iou: ${model.nms_iou}
  keep_outputs: ${model.keep_outputs}
  keep_depths: ${model.keep_depths}
  resize: ${model.resize}
  loss: ${loss}
  freeze_backbone: ${model.freeze_backbone}
  freeze_detector: ${model.freeze_detector}
  compile: ${compile}
