# Arguments of Lightning's Trainer. Add any other with +trainer.NAME=VALUE.

# max_steps takes precedence if both are set, unless max_epochs alone is given on the command line.
max_steps: null
max_epochs: 100
min_steps: null
min_epochs: null
# DD:HH:MM:SS of training, over all resumes. Stops the run; the schedule is unchanged.
max_time: null

accelerator: auto
devices: 1
num_nodes: 1
strategy: auto
sync_batchnorm: false
# auto is bf16-mixed where the device has native bfloat16, else 16-mixed on a GPU and 32 on a CPU.
precision: auto

gradient_clip_val: 10.0
gradient_clip_algorithm: norm
accumulate_grad_batches: 1

# Steps, or a fraction of an epoch. If both intervals are null, a run has ten validations.
val_check_interval: null
check_val_every_n_epoch: null
num_sanity_val_steps: 0
limit_train_batches: null
limit_val_batches: null
limit_test_batches: null
overfit_batches: 0
fast_dev_run: false

log_every_n_steps: 10
enable_progress_bar: true
enable_model_summary: false
deterministic: null
benchmark: null
detect_anomaly: false
profiler: null
