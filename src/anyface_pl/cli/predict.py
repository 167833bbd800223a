"""`anyface predict`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from anyface_pl.cli import options


def command(
    sources: Annotated[
        list[str],
        Argument(
            metavar="SOURCE...",
            help="Images, videos, directories, quoted globs, a stream URL or camera:N.",
        ),
    ],
    model: options.Model = None,
    output_directory: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="Default: a new directory, predictions[-N]."),
    ] = None,
    draw: Annotated[
        bool | None,
        Option(
            "--draw/--no-draw",
            help="Write annotated images and videos. Default: only for up to 50 images.",
        ),
    ] = None,
    track: Annotated[
        bool, Option("--track", help="Assign each face a track_id, and write tracks.csv.")
    ] = False,
    crops: Annotated[bool, Option("--crops", help="Write an aligned crop of each face.")] = False,
    crop_size: Annotated[
        int, Option("--crop-size", min=1, max=1024, help="The size of each crop, in pixels.")
    ] = 112,
    csv: Annotated[bool, Option("--csv", help="Write predictions.csv.")] = False,
    coco: Annotated[bool, Option("--coco", help="Write COCO results, coco.json.")] = False,
    wider: Annotated[bool, Option("--wider", help="Write a WIDER FACE submission.")] = False,
    threshold: options.Threshold = None,
    nms_iou: options.NmsIou = None,
    size: options.Size = None,
    resize: options.Resize = "long",
    tile: options.Tile = None,
    largest_face: options.LargestFace = None,
    flip: options.Flip = False,
    scales: options.Scales = "1",
    min_attribute_size: Annotated[
        int | None,
        Option(
            "--min-attribute-size",
            help="Attributes such as age are null on smaller faces. Default: 24 pixels.",
        ),
    ] = None,
    device: options.Device = "auto",
    half: Annotated[bool, Option("--half", help="Run a checkpoint in 16-bit precision.")] = False,
    trust: options.Trust = None,
) -> None:
    """Detect faces in images, videos and live streams. Writes DIR/predictions.jsonl."""
    from anyface_pl.inference.batch_prediction import (
        OutputOptions,
        create_numbered_directory,
        predict_files,
    )
    from anyface_pl.inference.file_discovery import find_files
    from anyface_pl.inference.model_loader import load

    files = find_files(sources, include_streams=True)
    settings = {
        "threshold": threshold,
        "nms_iou": nms_iou,
        "size": size,
        "resize": resize,
        "tile": tile,
        "largest_face": largest_face,
        "flip": flip,
        "scales": options.parse_scales(scales),
        "min_attribute_size": min_attribute_size,
    }
    overrides = {name: value for name, value in settings.items() if value is not None}
    predictor = load(model, trust=trust or (), device=device, half=half, **overrides)
    output_directory = output_directory or create_numbered_directory("predictions")
    output_options = OutputOptions(draw, crop_size if crops else None, csv, coco, wider, track)
    with ExitStack() as stack:
        if any(file.is_live for file in files):
            from anyface_pl.inference.live_streams import stop_streams_on_signal

            stack.enter_context(stop_streams_on_signal(files))
        prediction_counts = predict_files(predictor, files, output_directory, output_options)
    print(prediction_counts.format_summary(output_directory))
    if prediction_counts.unreadable_count:
        raise typer.Exit(1)
