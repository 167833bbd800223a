"""`anyface demo`."""

from anyface_pl.cli import identity_options, options


def command(
    model: options.Model = None,
    port: identity_options.Port = None,
    size: options.Size = None,
    device: options.Device = "auto",
    trust: options.Trust = None,
) -> None:
    """Serve a web page on localhost that runs a model on uploaded images."""
    from anyface_pl.apps.detection_app import DetectionApp
    from anyface_pl.apps.server import serve_app
    from anyface_pl.inference.model_loader import load

    predictor = load(model, trust=trust or (), device=device, size=size)
    serve_app(DetectionApp(predictor).build_blocks, port)
