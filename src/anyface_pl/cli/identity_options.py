"""Options shared by the commands that gate, enroll and identify."""

import sys
import warnings
from pathlib import Path
from typing import Annotated

from typer import Option

EMBEDDER_HELP = (
    "anyface_embedder, sface, a run, a checkpoint, pretrained weights (.pt, .safetensors), "
    "an .onnx file or hf://owner/name/FILE."
)

Gallery = Annotated[
    Path | None,
    Option("--gallery", metavar="FILE", help="Default: ~/.local/share/anyface/gallery.sqlite."),
]
Embedder = Annotated[
    str | None,
    Option(
        "--embedder",
        metavar="MODEL",
        help=f"{EMBEDDER_HELP} Default: the gallery's embedder, or else the bundled one.",
    ),
]
Gate = Annotated[
    str | None,
    Option(
        "--gate",
        metavar="MODEL",
        help="The model that classifies faces as real: a gate, a detector with an analyser, "
        "'detector' for the domain output of --model, or 'none'. Default: a bundled model.",
    ),
]
FalseAcceptRate = Annotated[
    float, Option("--false-accept-rate", help="The probability that an impostor is matched.")
]
Similarity = Annotated[
    float | None,
    Option("--similarity", help="A fixed similarity threshold, instead of --false-accept-rate."),
]
Port = Annotated[
    int | None, Option("--port", min=1, max=65535, help="Default: the first free port from 7860.")
]


def install_warning_printer() -> None:
    """Print warnings as one line each, without their source location."""
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
