# Lightning's Rich bar, one for each epoch.
progress_bar:
  _target_: lightning.pytorch.callbacks.RichProgressBar
