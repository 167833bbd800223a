"""`anyface prepare`: convert a dataset to shards."""

from pathlib import Path
from typing import Annotated, Any

import typer

from anyface_pl.cli import options
from anyface_pl.core.errors import UserError

_DEFAULT_CROP_BOX = "0.1,0,0.9,1"


def _declare_option(flag: str, help_text: str, metavar: str | None = None) -> Any:
    return typer.Option(flag, help=help_text, metavar=metavar, show_default=False)


def command(
    recipe_name: Annotated[
        str,
        typer.Argument(
            metavar="SET",
            help="A public dataset (wider, 300w, utkface, ...), a format or tool (coco, yolo, voc, "
            "cvat, label_studio, labelme, roboflow, retinaface, table, images, people), or the "
            "YAML file of a custom recipe.",
        ),
    ],
    source_path: Annotated[
        Path, typer.Argument(metavar="SOURCE", help="The dataset's directory, or one label file.")
    ],
    output_directory: Annotated[
        Path, _declare_option("--out", "The directory for this dataset's shards.", "SHARDS")
    ],
    allow_missing: Annotated[
        bool,
        _declare_option("--allow-missing", "Continue without images that are named but missing."),
    ] = False,
    skip_bad: Annotated[
        bool, _declare_option("--skip-bad", "Exclude corrupt images and those with invalid labels.")
    ] = False,
    dataset_name: Annotated[
        str | None,
        _declare_option("--name", "The name in results. For a format: that of --out.", "NAME"),
    ] = None,
    label_pattern: Annotated[
        str | None,
        _declare_option("--labels", "The label files to read: 'boxes/*.csv'.", "PATTERN"),
    ] = None,
    image_directory: Annotated[
        Path | None, _declare_option("--images", "The image directory, if it is not found.", "DIR")
    ] = None,
    image_pattern: Annotated[
        str | None,
        _declare_option("--pattern", "Fields in image paths: '{person}/{age}_*.jpg'.", "PATTERN"),
    ] = None,
    column_renames: Annotated[
        list[str] | None,
        _declare_option("--column", "A table's name for a field: x1=left.", "FIELD=COLUMN"),
    ] = None,
    column_order: Annotated[
        str | None,
        _declare_option("--columns", "For a table without a header: image,x,y,w,h.", "FIELDS"),
    ] = None,
    is_normalized: Annotated[
        bool | None, _declare_option("--normalised", "A table's coordinates are fractions.")
    ] = None,
    coordinate_frame: Annotated[
        str | None,
        _declare_option(
            "--frame",
            "Labels refer to the displayed image (default), or to its raw pixels.",
            "upright|stored",
        ),
    ] = None,
    domain: Annotated[
        str | None, _declare_option("--domain", "Default: human.", "human|animal|cartoon")
    ] = None,
    face_classes: Annotated[
        list[str] | None,
        _declare_option(
            "--class",
            "A class that is a face: cat=animal. '*=human' is every class.",
            "NAME=DOMAIN",
        ),
    ] = None,
    scheme_name: Annotated[
        str | None, _declare_option("--scheme", "The landmark scheme.", "five|ibug68|cofw29|none")
    ] = None,
    keypoint_order: Annotated[
        str | None,
        _declare_option(
            "--keypoints",
            "The source's keypoint names or indices, in the scheme's order.",
            "A,B,...",
        ),
    ] = None,
    attribute_fields: Annotated[
        list[str] | None,
        _declare_option(
            "--attribute", "A field to learn, besides age, gender and emotion.", "NAME[:numeric]"
        ),
    ] = None,
    attribute_codes: Annotated[
        list[str] | None,
        _declare_option("--code", "The meaning of a code: gender:0=male.", "ATTRIBUTE:TEXT=VALUE"),
    ] = None,
    group_fields: Annotated[
        list[str] | None, _declare_option("--group", "A field to group metrics by.", "FIELD")
    ] = None,
    is_exhaustive: Annotated[
        bool | None,
        _declare_option(
            "--exhaustive/--not-exhaustive",
            "Whether every face is boxed. For `images`: there are no faces.",
        ),
    ] = None,
    unlabelled_policy: Annotated[
        str | None,
        _declare_option(
            "--unlabelled",
            "Images without labels have no faces, or are not annotated yet.",
            "background|skip",
        ),
    ] = None,
    has_crops: Annotated[bool, _declare_option("--crops", "Each image is one face crop.")] = False,
    crop_box: Annotated[
        str | None,
        _declare_option(
            "--crop-box", f"The face's box in a crop. Default: {_DEFAULT_CROP_BOX}.", "X1,Y1,X2,Y2"
        ),
    ] = None,
    box_margins: Annotated[
        str | None,
        _declare_option(
            "--box-from-points",
            "A box is the landmarks' extent plus these fractions of it.",
            "L,T,R,B",
        ),
    ] = None,
    model: Annotated[
        str | None,
        _declare_option("--model", f"Supplies missing boxes. {options.MODEL_HELP}", "MODEL"),
    ] = None,
    fill_tasks: Annotated[
        list[str] | None,
        _declare_option(
            "--fill",
            "Further labels that --model adds to train and dev where they are missing.",
            "landmarks|attributes|ATTRIBUTE|faces",
        ),
    ] = None,
    trusted_packages: options.Trust = None,
    split_field: Annotated[
        str | None,
        _declare_option(
            "--split-by",
            "The grouping key of splits: content, scene, folder, person, photo or any field.",
            "FIELD",
        ),
    ] = None,
    split_lists: Annotated[
        list[str] | None,
        _declare_option("--split-list", "A file of image names: val=val.txt.", "SPLIT=FILE"),
    ] = None,
    val_fraction: Annotated[
        float | None,
        _declare_option(
            "--val", "The fraction for val, if the source has no splits. Default: 0.15."
        ),
    ] = None,
    test_fraction: Annotated[
        float | None, _declare_option("--test", "The fraction for test. Default: 0.")
    ] = None,
    dev_fraction: Annotated[
        float | None,
        _declare_option("--dev", "The fraction of train that selects checkpoints. Default: 0.05."),
    ] = None,
    resplit: Annotated[bool, _declare_option("--resplit", "Ignore the source's splits.")] = False,
    worker_count: Annotated[
        int | None, typer.Option("--workers", min=1, help="Threads. Default: one for each core.")
    ] = None,
) -> None:
    """Convert a dataset to shards. Options override the recipe."""
    from anyface_pl.core.progress import show_progress
    from anyface_pl.datasets.console_output import print_preparation_summary
    from anyface_pl.datasets.prepare import prepare_dataset
    from anyface_pl.datasets.pseudo_labels import PseudoLabeler
    from anyface_pl.datasets.recipe_loader import load_recipe

    if fill_tasks and not model:
        raise UserError(f"--fill {fill_tasks[0]} needs a model to predict it. Pass --model MODEL.")
    list_files = _parse_assignments(split_lists, "--split-list")
    overrides = _drop_unset(
        name=dataset_name,
        frame=coordinate_frame,
        domain=domain,
        classes=_parse_assignments(face_classes, "--class"),
        scheme=scheme_name,
        keypoints=_split_commas(keypoint_order),
        attributes=_parse_attributes(attribute_fields, attribute_codes),
        groups={field: {} for field in group_fields or []},
        exhaustive=is_exhaustive,
        unlabelled=unlabelled_policy,
        crop_box=_split_commas(crop_box or (_DEFAULT_CROP_BOX if has_crops else None)),
        box_from_points=_split_commas(box_margins),
        read=_drop_unset(
            files=label_pattern,
            image=image_directory and f"{image_directory.absolute().as_posix()}/{{image}}",
            pattern=image_pattern,
            rename=_parse_assignments(column_renames, "--column"),
            columns=_split_commas(column_order),
            normalised=is_normalized,
        ),
        split=_drop_unset(
            by=split_field,
            lists={split: str(Path(file).absolute()) for split, file in list_files.items()},
            val=val_fraction,
            test=test_fraction,
            dev=dev_fraction,
            official=False if resplit else None,
        ),
    )
    recipe = load_recipe(recipe_name, overrides)
    pseudo_labeler = None
    if model:
        fill = _split_commas(",".join(fill_tasks or ()))
        pseudo_labeler = PseudoLabeler(model, recipe, fill=fill, trust=trusted_packages or ())
    with show_progress() as advance_progress:
        manifest, log = prepare_dataset(
            recipe,
            source_path,
            output_directory,
            allow_missing=allow_missing,
            skip_bad=skip_bad,
            pseudo_labeler=pseudo_labeler,
            worker_count=worker_count,
            on_progress=advance_progress,
        )
    print_preparation_summary(manifest, log, output_directory)


def _split_commas(text: str | None) -> list[str]:
    return text.split(",") if text else []


def _drop_unset(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, {}, [])}


def _parse_assignments(arguments: list[str] | None, flag: str) -> dict[str, str]:
    """Parse the NAME=VALUE arguments of a repeatable flag."""
    assignments = {}
    for argument in arguments or []:
        name, separator, value = argument.partition("=")
        if not separator:
            raise UserError(f"{flag} {argument} has no value. Write it as NAME=VALUE.")
        assignments[name.strip()] = value.strip()
    return assignments


def _parse_attributes(fields: list[str] | None, codes: list[str] | None) -> dict[str, Any]:
    """Convert the arguments of --attribute and --code to a recipe's `attributes` section."""
    attributes: dict[str, dict[str, Any]] = {}
    for argument in fields or []:
        name, _, attribute_type = argument.partition(":")
        attributes[name] = _drop_unset(kind=attribute_type or None)
    for key, value in _parse_assignments(codes, "--code").items():
        name, _, code = key.partition(":")
        attribute_codes = attributes.setdefault(name, {}).setdefault("codes", {})
        attribute_codes[code] = None if value.lower() == "none" else value
    return attributes
