# log.csv, and TensorBoard events under tensorboard/ in the run directory.
tensorboard:
  _target_: lightning.pytorch.loggers.TensorBoardLogger
  save_dir: ${run_dir}
  name: ""
  version: tensorboard
  default_hp_metric: false
