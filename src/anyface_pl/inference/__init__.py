"""Prediction with a trained model. Only checkpoints need torch."""

import os

# onnxruntime sends telemetry unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
