"""Matching of the image names in another tool's predictions to those of a dataset."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from anyface_pl.core.errors import UserError
from anyface_pl.core.image_io import IMAGE_SUFFIXES

type _SplitPaths = dict[str, list[str]]
"""Maps each name to the output of `split_reversed_path`."""

# Group keys for the images and the predictions whose paths have no further component.
_END_OF_PATH_KEYS = ("/image", "/prediction")


def match_filenames(image_names: Iterable[str], prediction_names: Iterable[str]) -> dict[str, str]:
    """Return the prediction name of each image that has one.

    Tools truncate paths differently, so path components are compared in reverse order from the
    file's stem, case-insensitively, and only until the match is unique.
    """
    images = {name: split_reversed_path(name) for name in image_names}
    predictions = {name: split_reversed_path(name) for name in prediction_names}
    matches = {name: name for name in images if name in predictions}
    unmatched_images, unmatched_predictions = (
        {name: components for name, components in paths.items() if name not in matches}
        for paths in (images, predictions)
    )
    matches |= _iter_matches(unmatched_images, unmatched_predictions)

    # If the tool preserved the dataset's directories, reject matches whose parents differ.
    has_same_parent = {
        image_name: images[image_name][1] == predictions[prediction_name][1]
        for image_name, prediction_name in matches.items()
        if len(images[image_name]) > 1 and len(predictions[prediction_name]) > 1
    }
    if any(has_same_parent.values()):
        return {name: matches[name] for name in matches if has_same_parent.get(name, True)}
    return matches


def split_reversed_path(name: str) -> list[str]:
    """Return a path's case-folded stem, then its directories from the innermost outwards."""
    *directories, filename = name.strip().casefold().replace("\\", "/").split("/")
    stem, dot, suffix = filename.rpartition(".")
    return [stem if dot + suffix in IMAGE_SUFFIXES else filename, *reversed(directories)]


def _iter_matches(
    images: _SplitPaths, predictions: _SplitPaths, depth: int = 0
) -> Iterator[tuple[str, str]]:
    """Match names whose first `depth` reversed path components are equal."""
    if len(images) == len(predictions) == 1 and depth:
        yield from zip(images, predictions, strict=True)
        return
    groups: dict[str, tuple[_SplitPaths, _SplitPaths]] = defaultdict(lambda: ({}, {}))
    for origin, paths in enumerate((images, predictions)):
        for name, components in paths.items():
            key = components[depth] if depth < len(components) else _END_OF_PATH_KEYS[origin]
            groups[key][origin][name] = components
    unmatched_images: _SplitPaths = {}
    unmatched_predictions: _SplitPaths = {}
    for group_images, group_predictions in groups.values():
        if group_images and group_predictions:
            yield from _iter_matches(group_images, group_predictions, depth + 1)
        else:
            unmatched_images |= group_images
            unmatched_predictions |= group_predictions
    if unmatched_images and unmatched_predictions and groups.keys() & _END_OF_PATH_KEYS:
        if len(unmatched_images) + len(unmatched_predictions) > 2:
            raise UserError(
                f"the predictions for {_format_names(unmatched_predictions)} are ambiguous among "
                f"the images {_format_names(unmatched_images)}. List each image once, with the "
                "name of its directory."
            )
        yield from zip(unmatched_images, unmatched_predictions, strict=True)


def _format_names(paths: _SplitPaths) -> str:
    return ", ".join(map(repr, list(paths)[:3])) + (", ..." if len(paths) > 3 else "")
