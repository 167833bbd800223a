"""Options shared by the commands that run a model."""

from typing import Annotated

from typer import Option

from anyface_pl.core.errors import UserError

MODEL_HELP = (
    "A checkpoint, a run directory, an .onnx file (exported, SCRFD or YuNet), a .py detector or "
    "hf://owner/name."
)

Model = Annotated[
    str | None, Option("--model", metavar="MODEL", help=f"{MODEL_HELP} Default: the bundled model.")
]
Threshold = Annotated[
    float | None, Option("--threshold", help="The minimum score. Default: the model's.")
]
NmsIou = Annotated[
    float | None, Option("--nms-iou", help="The IoU threshold of NMS. Default: the model's.")
]
Size = Annotated[
    int | None, Option("--size", help="The long edge of the network input. Default: automatic.")
]
Resize = Annotated[
    str,
    Option(
        "--resize",
        metavar="MODE",
        help="long (to --size), full, crop (images of one face), or a stretch such as 640x480.",
    ),
]
Tile = Annotated[
    int | None, Option("--tile", help="Run at full resolution, on overlapping tiles of this size.")
]
LargestFace = Annotated[
    int | None,
    Option("--largest-face", help="Detect larger faces, in input pixels, at a coarser level."),
]
Flip = Annotated[bool, Option("--flip", help="Also run on the horizontally flipped image.")]
Scales = Annotated[
    str, Option("--scales", metavar="A,B,...", help="Run at these multiples of the size.")
]
Device = Annotated[str, Option("--device", help="auto, cpu, cuda or cuda:N.")]
Trust = Annotated[
    list[str] | None,
    Option("--trust", metavar="PACKAGE", help="A package whose classes the checkpoint may name."),
]


def parse_scales(text: str) -> tuple[float, ...]:
    """Parse the comma-separated value of `--scales`."""
    try:
        return tuple(float(scale) for scale in text.split(","))
    except ValueError:
        raise UserError(f"--scales {text!r} is invalid. Pass numbers such as 0.5,1,2.") from None
