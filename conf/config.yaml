defaults:
  - _self_
  - task: detection
  - backbone: csp_n
  - neck: pan_n
  - head: anyface
  - analyser: none
  - loss: anyface
  - augment: mosaic
  - optim: adamw
  - trainer: default
  - callbacks/base
  - callbacks: default
  - logger/base
  - logger: offline
  - launcher: local
  - model: anyface_swift
  # data=NAME sets data.mix to NAME, and then loads conf/data/NAME.yaml if that file exists.
  # `anyface train` and `build_experiment` use data=demo if nothing sets data.mix.
  - dataset_name: _${data}
  - optional data: null
  - search: null
  - experiment: null
  - debug: null

seed: 0
# null is a directory under runs/, named after the overrides.
run_dir: null

# The model whose weights training starts from.
init: null
# The model to distill from.
teacher: null
# Compile the training step. Detectors only: MTCNN, the gate and embedders ignore it.
compile: false
# The dev metric that selects best.ckpt, such as wider/ap50. null is the mean score of the training datasets.
select: null
# The maximum decay of the weight average that is validated and saved as the model. null disables it.
ema: 0.9999
# Stop after this many validations without a better dev metric. null disables early stopping.
patience: null
# The interval at which last.ckpt is written. It is also written before each validation.
checkpoint_every:
  minutes: 5
  steps: null
# A paper's results, which `anyface report` lists beside the runs: {source: TEXT, metrics: {KEY: VALUE}}.
published: null

data:
  root: ${oc.env:ANYFACE_SHARDS,shards}
  # Prepared datasets under root, each with an optional sampling weight: wider:2+mine:1
  mix: ???
  temperature: null
  # Exclude training images that have a near duplicate in an evaluated split.
  exclude_near_duplicates: true
  image_size: 640
  # The total over all devices.
  batch_size: 16
  # Loader processes per device. null derives the count from the cores allocated to the task.
  workers: null
  # A directory on each node's local disk, to which the datasets are copied once.
  stage: null
  # The memory budget for decoded images on each node, such as 8GB. null disables the cache.
  # Detectors only, including MTCNN: the gate and embedders ignore it.
  cache: null
  # Whether resampling, mosaic and color jitter run on the training device. auto means on CUDA.
  augment_on_device: false
  # Copy batches to a CUDA device on a separate stream, while the previous step is computed.
  overlap_transfers: false
