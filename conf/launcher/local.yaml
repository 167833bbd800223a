# Jobs run on this machine, one at a time.
name: local
