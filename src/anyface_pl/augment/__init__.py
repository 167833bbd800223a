"""Training augmentation: geometry is planned once, then rendered by OpenCV or on the device."""
