"""Backbones, which map an image to feature maps of declared channel counts and strides."""
