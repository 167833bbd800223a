# Saves a checkpoint at every validation, in addition to last.ckpt and best.ckpt.
model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  dirpath: ${run_dir}/checkpoints
  monitor: null
  mode: max
  save_top_k: -1
  save_on_train_epoch_end: false
