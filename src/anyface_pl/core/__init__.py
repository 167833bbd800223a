"""Labels, images and model metadata. This package does not import torch."""
