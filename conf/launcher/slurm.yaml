# Jobs are submitted as a SLURM array. trainer.num_nodes and trainer.devices set nodes, tasks and GPUs.
name: slurm
# Whether the command blocks until the jobs end. They keep running in either case.
wait: true
# The site file, with your cluster's values for the keys below. null is ~/.config/anyface/slurm.yaml, if it exists.
site: ${oc.env:ANYFACE_SITE,null}

# A null value is taken from the site file.
partition: null
account: null
qos: null
constraint: null
exclude: null
comment: null
gpu_type: null
timeout_min: null
array_parallelism: null
cpus_per_task: null
mem_gb: null
mem_per_cpu: null
mem_per_gpu: null
signal_delay_s: null
max_num_timeout: null
setup: null
additional_parameters: null
