"""The flags of `anyface train` that print information instead of training.

Hydra 1.3's argument parser, and with it `hydra.main` and its completion queries, raises on
Python 3.14. The flags are therefore parsed here, and passed to the Hydra instance.
"""

import argparse
import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hydra.types import RunMode
from omegaconf import OmegaConf

from anyface_pl.core.errors import UserError
from anyface_pl.launch.config_composer import (
    get_hydra,
    open_composer,
    to_container,
    translate_config_errors,
)
from anyface_pl.launch.overrides import normalize_overrides

_INFO_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")
_SHELL_COMMAND = re.compile(r"(install|uninstall)=(bash|fish|zsh)")


def has_hydra_flags(arguments: Sequence[str]) -> bool:
    """Return whether `arguments` has a flag besides the overrides."""
    return any(argument.startswith("-") for argument in arguments)


def run_hydra_flags(
    arguments: Sequence[str], config_directory: Path | None = None, config_name: str = "config"
) -> None:
    """Handle `--cfg`, `--info` or `--shell-completion`, in any position among the overrides."""
    parser = argparse.ArgumentParser("anyface train", add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--cfg", "-c", choices=("job", "hydra", "all"))
    parser.add_argument("--package", "-p")
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("--info", "-i", nargs="?", const="all")
    parser.add_argument("--shell-completion", "-sc")
    options, unknown_arguments = parser.parse_known_intermixed_args(arguments)
    if unknown_arguments:
        raise UserError(f"{unknown_arguments[0]} is not an option. See anyface train --help.")
    if options.info and options.info not in _INFO_TOPICS:  # The value is an override: --info seed=1
        options.overrides.append(options.info)
        options.info = "all"

    with open_composer(config_directory, config_name) as composer, translate_config_errors():
        if options.shell_completion:
            if not _SHELL_COMMAND.fullmatch(options.shell_completion):
                raise UserError("-sc takes install=SHELL or uninstall=SHELL: bash, fish or zsh.")
            get_hydra().shell_completion(config_name, [options.shell_completion])
            return
        hydra_node = composer.compose(normalize_overrides(options.overrides)).hydra
        # `hydra_node` includes the implied overrides, so Hydra prints a job's actual config.
        overrides = [*hydra_node.overrides.task, *hydra_node.overrides.hydra]
        if options.cfg:
            get_hydra().show_cfg(
                config_name, overrides, options.cfg, options.package, options.resolve
            )
        elif options.info:
            # `show_info` prints through the root logger, which it reconfigures.
            handlers, level = logging.root.handlers[:], logging.root.level
            get_hydra().show_info(options.info, config_name, overrides)
            logging.root.handlers = handlers
            logging.root.setLevel(level)
        else:
            raise UserError("--resolve and --package need --cfg job.")


def print_completions(command_names: Sequence[str]) -> None:
    """Answer `anyface -sc query=SHELL`, which Hydra's script calls with the line in $COMP_LINE.

    Without a match, the shell completes file names.
    """
    *previous_words, word = re.split(r"\s+", os.environ.get("COMP_LINE", "").lstrip())
    candidates: Sequence[str] = ()
    if len(previous_words) == 1:
        candidates = command_names
    elif previous_words[1:2] == ["train"]:
        with suppress(UserError):
            candidates = _list_override_candidates(previous_words[2:], word)
    print("\n".join(sorted({text for text in candidates if text.startswith(word)})))


def _list_override_candidates(previous_words: Sequence[str], word: str) -> list[str]:
    """Return a group's options after `GROUP=`, or else the keys at the level of `word`."""
    with open_composer() as composer:
        if "=" in word:
            group = word.partition("=")[0]
            return [f"{group}={option}" for option in composer.list_group_options(group)]
        overrides = [text for text in previous_words if "=" in text and text[0] != "-"]
        config = composer.compose(normalize_overrides(overrides, multirun=True), RunMode.MULTIRUN)
    prefix, separator, _ = word.rpartition(".")
    node = OmegaConf.select(config, prefix) if prefix else config
    children = to_container(node, resolve=False) if OmegaConf.is_dict(node) else {}
    groups = [name for name in config.hydra.runtime.choices if re.fullmatch("[a-z]+", name)]
    return [f"{group}=" for group in groups] + [
        prefix + separator + key + ("." if isinstance(value, dict) else "=")
        for key, value in children.items()
    ]


def print_config(
    arguments: Sequence[str], config_directory: Path | None, config_name: str, *, multirun: bool
) -> None:
    """Print each config group's options, and then the composed config (`--show`)."""
    with open_composer(config_directory, config_name) as composer:
        overrides = normalize_overrides(arguments, multirun=multirun)
        config = composer.compose(overrides, RunMode.MULTIRUN if multirun else RunMode.RUN)
        for group, choice in sorted(config.hydra.runtime.choices.items()):
            if not group.startswith(("hydra/", "dataset_name")) and "@" not in group:
                options = ", ".join(composer.list_group_options(group))
                print(f"# {group}={choice}    choices: {options}")
    print(OmegaConf.to_yaml(to_container(config, resolve=False)), end="")
