"""Selection of the source's images to prepare, with counts of the missing and excluded ones."""

import re
from collections import Counter
from collections.abc import Iterator

from anyface_pl.core.errors import UserError
from anyface_pl.datasets.format_detection import reject_other_format
from anyface_pl.datasets.notes import Note
from anyface_pl.datasets.path_patterns import has_image_suffix, match_pattern
from anyface_pl.datasets.readers.base import Reader
from anyface_pl.datasets.readers.csv_parsing import read_rows_with_header
from anyface_pl.datasets.recipe import LookupTable, Recipe
from anyface_pl.datasets.source_directory import SourceDirectory
from anyface_pl.datasets.source_item import SourceItem
from anyface_pl.datasets.splits import Splitter
from anyface_pl.shards.index import hash64

# With fewer unlabelled images than this, a directory does not indicate incomplete annotation.
_MIN_UNLABELLED_PER_DIRECTORY = 5


def filter_items(
    recipe: Recipe,
    source: SourceDirectory,
    splitter: Splitter,
    *,
    allow_missing: bool,
    has_model: bool,
) -> Iterator[SourceItem]:
    """Yield the items whose images exist, each with its `split` if the source or user states one.

    Args:
        recipe: Provides the readers and the filters.
        source: The source dataset.
        splitter: Provides the stated split of each item.
        allow_missing: Count images that the labels name but that are missing, instead of raising.
        has_model: A model will label the unlabelled images.
    """
    log = source.log
    name_hashes: set[int] = set()
    image_counts, unlabelled_counts = Counter[str](), Counter[str]()
    first_missing_location = ""
    for item in _iter_items(recipe, source):
        if item.image is not None:
            _register_name(item, name_hashes)
        item.split = splitter.get_stated_split(item)
        if exclusion := _find_exclusion(item, recipe):
            log.record_issue(exclusion, item.name, item.image is not None)
        elif item.image is None:
            log.missing_counts[item.split or "train"] += 1
            first_missing_location = first_missing_location or f"{item.name} ({item.location})"
        # After a missing image that is not allowed, the loop only counts the missing images.
        elif allow_missing or not first_missing_location:
            directory = item.name.rpartition("/")[0]
            image_counts[directory] += 1
            unlabelled_counts[directory] += item.is_unlabelled or item.has_empty_label_file
            log.record_issue(Note.BACKGROUND_EMPTY_LABELS, item.location, item.has_empty_label_file)
            is_background = item.is_unlabelled and not has_model
            log.record_issue(Note.BACKGROUND_UNLABELLED, item.name, is_background)
            yield item
    for split, location in splitter.iter_unmatched_entries():
        log.missing_counts[split] += 1
        first_missing_location = first_missing_location or location
    _check_missing_images(recipe, source, len(name_hashes), first_missing_location, allow_missing)
    if recipe.unlabelled is None and recipe.exhaustive is None and not has_model:
        _reject_mostly_unlabelled(image_counts, unlabelled_counts, source)
    if not source.label_file:
        names = map(source.get_relative_name, filter(has_image_suffix, source.iter_files()))
        unused_count = sum(hash64(name) not in name_hashes for name in names)
        unused_count -= log.notes[Note.EXCLUDED_PATTERN]
        log.record_issue(Note.EXCLUDED_UNLABELLED, count=max(unused_count, 0))


def _iter_items(recipe: Recipe, source: SourceDirectory) -> Iterator[SourceItem]:
    lookup = recipe.lookup
    lookup_rows = _read_lookup_table(lookup, source) if lookup else {}
    for reader in _select_readers(recipe, source):
        for item in reader.iter_items(source):
            if lookup:
                key = item.fields.get(lookup.key.lower(), "").lower()
                item.fields = lookup_rows.get(key, {}) | item.fields
            yield item


def _select_readers(recipe: Recipe, source: SourceDirectory) -> list[Reader]:
    """Return all readers, or the one for a single label file or among `alternatives`."""
    readers = recipe.read
    if source.label_file and (expected_formats := _get_expected_formats(recipe)):
        reject_other_format(source, expected_formats)
    if path := source.label_file:
        matches = [reader for reader in readers if match_pattern(reader.files, path) is not None]
        readers = matches or readers
    if recipe.alternatives:
        return [next((reader for reader in readers if reader.has_labels(source)), readers[0])]
    return readers[:1] if source.label_file else readers


def _get_expected_formats(recipe: Recipe) -> set[str]:
    """Return the detectable formats that the recipe reads, or an empty set if any is accepted."""
    formats = {reader.format_name or "" for reader in recipe.read}
    is_free_form = any(getattr(reader, "columns", None) for reader in recipe.read)
    return set() if is_free_form or "" in formats else formats


def _read_lookup_table(lookup: LookupTable, source: SourceDirectory) -> dict[str, dict[str, str]]:
    """Return the fields of each row of the table, by the lowercase value of its key column."""
    columns = {name: name for name in lookup.fields} | {"lookup_key": lookup.column}
    return {
        row["lookup_key"].lower(): {name.lower(): row[name.lower()] for name in lookup.fields}
        for path, _ in source.find_files(lookup.files)
        for _, row in read_rows_with_header(path, "lookup_key", columns)
    }


def _register_name(item: SourceItem, name_hashes: set[int]) -> None:
    name_hash = hash64(item.name)
    if name_hash in name_hashes:
        raise UserError(
            f"{item.location} labels {item.name} a second time. Keep one copy of the labels, or "
            "select the files to read with --labels."
        )
    name_hashes.add(name_hash)


def _find_exclusion(item: SourceItem, recipe: Recipe) -> str | None:
    """Return the note that explains why `item` is excluded, or None if it is included."""
    is_unlisted = item.split is None if recipe.split.lists else item.is_unlisted
    if is_unlisted:
        return Note.EXCLUDED_NOT_LISTED
    if (item.is_unlabelled or item.has_empty_label_file) and recipe.unlabelled == "skip":
        return Note.EXCLUDED_UNLABELLED
    for name, regex in recipe.leave_out.items():
        if re.fullmatch(regex.pattern, item.fields.get(name.lower(), ""), re.IGNORECASE):
            return Note.EXCLUDED_BY_FIELD.with_detail(name)
    return None


def _check_missing_images(
    recipe: Recipe,
    source: SourceDirectory,
    found_count: int,
    first_missing_location: str,
    allow_missing: bool,
) -> None:
    missing_count = source.log.missing_counts.total()
    if not found_count and not missing_count:
        formats = {reader.format_name for reader in recipe.read if reader.format_name}
        reject_other_format(source, formats)
        patterns = " or ".join(dict.fromkeys(reader.files for reader in recipe.read))
        raise UserError(
            f"{source.label_file or source.root} has nothing to read: no file that matches "
            f"{patterns} contains labelled images in the expected format."
            + (f" The dataset is available at {recipe.get}" if recipe.get else "")
        )
    if missing_count and not (allow_missing and found_count):
        has_image_directory = any(str(reader.image).startswith("/") for reader in recipe.read)
        if found_count:
            remedy = "Add them, or pass --allow-missing."
        elif has_image_directory:
            remedy = "Check that the image directory contains files with these names."
        else:
            remedy = "Add them, or pass their directory with --images."
        raise UserError(
            f"{missing_count:,} of the {missing_count + found_count:,} images that the labels "
            f"name are missing from {source.root}, such as {first_missing_location}. {remedy}"
        )
    source.log.record_issue(Note.IMAGE_MISSING, first_missing_location, missing_count)


def _reject_mostly_unlabelled(
    image_counts: Counter[str], unlabelled_counts: Counter[str], source: SourceDirectory
) -> None:
    """Raise if most images of the dataset, or of one of its directories, have no labels."""
    candidates = [("", unlabelled_counts.total(), image_counts.total())]
    candidates += [
        (directory, unlabelled_count, image_counts[directory])
        for directory, unlabelled_count in unlabelled_counts.items()
        if unlabelled_count >= _MIN_UNLABELLED_PER_DIRECTORY
    ]
    for directory, unlabelled_count, image_count in candidates:
        if unlabelled_count > image_count / 2:
            raise UserError(
                f"{unlabelled_count:,} of the {image_count:,} images in {source.root / directory} "
                "have no labels. Pass --unlabelled skip if they have not been annotated, or "
                "--unlabelled background if they contain no faces."
            )
