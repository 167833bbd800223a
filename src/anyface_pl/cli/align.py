"""`anyface align`: add predicted landmarks to an identity dataset."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from anyface_pl.cli import options


def command(
    location: Annotated[str, Argument(metavar="SHARDS", help="A prepared identity dataset.")],
    output_directory: Annotated[
        Path, Option("--out", metavar="SHARDS", help="The directory of the copy.")
    ],
    model: options.Model = None,
    input_size: Annotated[int, Option("--size", help="The long edge of the network input.")] = 192,
    threshold: options.Threshold = None,
    device: options.Device = "auto",
    trusted_packages: options.Trust = None,
) -> None:
    """Copy an identity dataset with predicted landmarks, to train or calibrate an embedder."""
    from anyface_pl.core.progress import show_progress
    from anyface_pl.datasets.notes import Note
    from anyface_pl.datasets.pseudo_landmarks import write_dataset_with_landmarks
    from anyface_pl.inference.model_loader import load
    from anyface_pl.shards.shard_set import ShardSet

    dataset = ShardSet(location)
    detector = load(
        model, trust=trusted_packages or (), device=device, size=input_size, threshold=threshold
    )
    image_count = sum(split.image_count for split in dataset.manifest.splits.values())
    with show_progress() as advance_progress:
        manifest = write_dataset_with_landmarks(
            dataset, detector, output_directory, lambda: advance_progress("Aligning", image_count)
        )
    missed_count = manifest.notes.get(Note.MODEL_MISSED_FACE, 0)
    print(
        f"Images: {image_count:,}. Without a detection, and so without landmarks: {missed_count:,}."
    )
    print(f"Dataset: {output_directory}")
