# log.csv, and W&B files in the run directory. Nothing is uploaded.
mode: offline
