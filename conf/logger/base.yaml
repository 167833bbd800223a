# The loggers of every run. `logger=NAME` or `logger=[NAME,NAME]` adds to them.

# The W&B mode: disabled, offline or online.
mode: disabled
project: anyface
entity: null
tags: []
# Whether dev images with their predicted boxes are logged to W&B.
pictures: false
# Whether best.ckpt is logged to W&B, as an artifact.
checkpoints: false

csv:
  _target_: anyface_pl.training.loggers.csv_logger.ResumableCsvLogger
  path: ${run_dir}/log.csv
wandb:
  _target_: anyface_pl.training.loggers.wandb_logger.ResilientWandbLogger
  mode: ${..mode}
  project: ${..project}
  entity: ${..entity}
  tags: ${..tags}
  log_images: ${..pictures}
  log_checkpoint: ${..checkpoints}
  finish_timeout: 60
