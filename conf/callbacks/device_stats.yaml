# The utilization and memory of the device.
device_stats:
  _target_: lightning.pytorch.callbacks.DeviceStatsMonitor
