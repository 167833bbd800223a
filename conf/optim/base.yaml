_target_: anyface_pl.training.optimizer.OptimizerConfig
# adamw, adam, sgd or muon
name: adamw
# Any other optimizer, which overrides name: {_target_: torch.optim.RMSprop, _partial_: true}
optimizer: null
lr: 0.001
momentum: 0.9
weight_decay: 0.0
# linear, cosine, steps, constant or plateau
schedule: linear
# warmup and milestones are fractions of the run; final and backbone_lr are multiples of lr.
warmup: 0.03
milestones: []
final: 0.01
backbone_lr: 1.0
patience: 10
