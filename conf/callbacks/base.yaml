# The callbacks of every run. `callbacks=NAME` adds to them, and `callbacks.NAME=null` removes one.
ema:
  _target_: anyface_pl.training.callbacks.ema.WarmupEma
  decay: ${ema}
broadcast_buffers:
  _target_: anyface_pl.training.callbacks.ema.BroadcastBuffers
throughput:
  _target_: anyface_pl.training.callbacks.throughput.ThroughputMonitor
progress_bar:
  _target_: anyface_pl.training.callbacks.progress_bar.StepProgressBar
early_stopping:
  _target_: anyface_pl.training.callbacks.early_stopping.RunEarlyStopping
  patience: ${patience}
checkpoint:
  _target_: anyface_pl.training.callbacks.checkpointing.RunCheckpoint
  minutes: ${checkpoint_every.minutes}
  steps: ${checkpoint_every.steps}
preemption:
  _target_: anyface_pl.training.callbacks.preemption.PreemptionCheckpoint
