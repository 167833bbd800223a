# @package _global_
# A hyperparameter search over the swept keys. It needs the extra anyface_pl[search].
hydra:
  mode: MULTIRUN

search:
  # Includes pruned and failed trials. Increase n_trials to continue a finished search.
  n_trials: 20
  # Trials that run at the same time with launcher=slurm.
  n_jobs: 4
  sampler:
    _target_: optuna.samplers.TPESampler
    seed: 0
    n_startup_trials: 5
    # Prevents concurrent trials from sampling similar values.
    constant_liar: true
  # The pruner's steps are training steps. null disables pruning.
  pruner:
    _target_: optuna.pruners.MedianPruner
    n_startup_trials: 3
    n_warmup_steps: 0
