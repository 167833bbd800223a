"""Every `nn.Module` that a checkpoint can name: detectors, their components and crop networks."""
