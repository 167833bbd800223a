# log.csv, and a live W&B run. The metrics and the config are uploaded.
mode: online
