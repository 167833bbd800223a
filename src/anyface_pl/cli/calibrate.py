"""`anyface calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from anyface_pl.cli import identity_options, options
from anyface_pl.core.errors import UserError


def command(
    dataset_location: Annotated[
        str, Argument(metavar="SHARDS", help="A prepared dataset of held-out identities.")
    ],
    output_path: Annotated[
        Path, Option("--out", metavar="FILE", help="The copy: .onnx for ONNX, else .ckpt.")
    ],
    model: Annotated[
        str | None,
        Option(
            "--embedder",
            metavar="MODEL",
            help=f"{identity_options.EMBEDDER_HELP} Default: the bundled embedder.",
        ),
    ] = None,
    split: Annotated[
        str | None, Option("--split", help="Default: dev, or else val or test.")
    ] = None,
    device: options.Device = "auto",
    trust: options.Trust = None,
) -> None:
    """Write a copy of an embedder that stores thresholds for a range of false-accept rates."""
    from anyface_pl.identity.embedder import load_embedder
    from anyface_pl.identity.scoring import NO_LANDMARKS_NOTE, compute_calibration
    from anyface_pl.shards.shard_set import ShardSet

    dataset = ShardSet(dataset_location)
    if not split:
        split = "dev" if "dev" in dataset.manifest.splits else dataset.reported_split or "train"
    if not dataset.get_split(split).coverage.landmarks:
        print(NO_LANDMARKS_NOTE)
    if output_path.exists():
        raise UserError(f"{output_path} exists. Choose another --out.")
    embedder = load_embedder(model, trust=trust or (), device=device)
    if output_path.suffix != embedder.suffix:
        raise UserError(f"--out {output_path} must end in {embedder.suffix} for this embedder.")
    if split == "train" and dataset.checksum in embedder.metadata.dataset_checksums.values():
        raise UserError("The embedder was trained on --split train. Choose a held-out split.")
    if not (calibration := compute_calibration(embedder, [(dataset, split)])):
        raise UserError(
            f"The {split} split of {dataset_location} has fewer than two people. Choose another."
        )
    embedder.save(output_path, calibration)
    for rate, similarity in calibration:
        print(f"One false accept in {1 / rate:>12,.0f} comparisons: above {similarity:.3f}")
    print(f"Calibrated on {split}. For a gallery: anyface gallery reembed --embedder {output_path}")
