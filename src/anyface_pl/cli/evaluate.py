"""`anyface evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from anyface_pl.cli import options
from anyface_pl.cli.default_output import use_output_directory


def command(
    model: Annotated[
        str,
        Argument(
            metavar="MODEL",
            help=f"{options.MODEL_HELP} Or another detector's predictions: a directory in WIDER "
            "FACE's format, or a .json file of COCO results.",
        ),
    ],
    dataset_location: Annotated[str, Argument(metavar="SHARDS", help="A prepared dataset.")],
    split: Annotated[str | None, Option("--split", help="By default val, or else test.")] = None,
    output_directory: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="By default a new directory, evaluation[-N]."),
    ] = None,
    size: options.Size = None,
    resize: options.Resize = "long",
    threshold: Annotated[
        float | None,
        Option("--threshold", help="The lowest score to evaluate. By default 0.02 for a model."),
    ] = None,
    display_threshold: Annotated[
        float | None,
        Option(
            "--display-threshold",
            min=0,
            max=1,
            help="For recall and false positives. By default the model's, or 0.5.",
        ),
    ] = None,
    nms_iou: options.NmsIou = None,
    flip: options.Flip = False,
    scales: options.Scales = "1",
    tile: options.Tile = None,
    largest_face: options.LargestFace = None,
    normalizer: Annotated[
        str | None,
        Option(
            "--normaliser",
            help="For landmark error: outer_corners, inner_corners, pupils, box or a custom name.",
        ),
    ] = None,
    coco_annotation_path: Annotated[
        Path | None,
        Option(
            "--coco-images",
            metavar="FILE",
            help="The annotation file that defines the image ids of COCO results.",
        ),
    ] = None,
    device: options.Device = "auto",
    trust: options.Trust = None,
) -> None:
    """Evaluate a model or prediction files on a prepared dataset. Writes DIR/metrics.json."""
    from anyface_pl.inference.config import InferenceConfig
    from anyface_pl.shards.shard_set import ShardSet

    # An invalid dataset, split or option fails before the slow imports.
    config = InferenceConfig(
        size=size,
        resize=resize,
        threshold=threshold,
        nms_iou=nms_iou,
        flip=flip,
        scales=options.parse_scales(scales),
        tile=tile,
        largest_face=largest_face,
    )
    dataset = ShardSet(dataset_location)
    if split:
        dataset.get_split(split)

    from rich.console import Console

    from anyface_pl.evaluation.console_output import render_results
    from anyface_pl.evaluation.runner import EvaluationRunner

    runner = EvaluationRunner(
        model,
        dataset,
        split,
        config,
        normalizer=normalizer,
        display_threshold=display_threshold,
        coco_annotation_path=coco_annotation_path,
        trust=trust or (),
        device=device,
    )
    with use_output_directory(output_directory, "evaluation") as directory:
        results = runner.run(directory)
    Console().print(render_results(results, details=True))
    print(f"Results: {directory / 'metrics.json'}\nPlots: {directory / 'plots'}")
