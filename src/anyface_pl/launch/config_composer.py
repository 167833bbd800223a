"""Composition of command-line overrides into validated `JobSpec`s."""

import copy
import difflib
import json
import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from hydra import initialize_config_dir
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException
from yaml import YAMLError

from anyface_pl.core.errors import UserError
from anyface_pl.core.file_io import get_resource_directory
from anyface_pl.core.migration import VERSION_1_DEFAULTS
from anyface_pl.launch.config_validation import validate_config
from anyface_pl.launch.overrides import (
    format_override_value,
    normalize_overrides,
    parse_override,
    quote_override_value,
)
from anyface_pl.runs.job_spec import (
    JobSpec,
    find_differing_keys,
    flatten_config,
    is_runtime_key,
    make_directory_name,
    resolve_job_directory,
)
from anyface_pl.runs.run_directory import RunDirectory, RunState

logger = logging.getLogger(__name__)

# An interpolation of another key, such as ${data.root} or ${oc.select:analyser.size,null}.
_KEY_REFERENCE = re.compile(r"\$\{(?:oc\.select:)?([\w.]+)(?:,[^{}]*)?\}")
# These nodes forward other keys to constructors.
_FORWARDING_PREFIXES = ("datamodule.", "module.", "callbacks.")


def compose_job(overrides: Sequence[str], config_directory: Path | None = None) -> JobSpec:
    """Compose and validate one job from overrides as they are typed after `anyface train`."""
    with open_composer(config_directory) as composer:
        return composer.compose_job(normalize_overrides(overrides), may_resume=False)


@contextmanager
def open_composer(
    config_directory: Path | None = None, config_name: str = "config"
) -> Iterator[ConfigComposer]:
    """Initialize Hydra for conf/. The caller's Hydra instance, if any, is restored on exit.

    Args:
        config_directory: A directory with user configs.
        config_name: The primary config.
    """
    primary_directory, hydra_overrides = get_resource_directory("conf"), []
    if config_directory is not None:
        search_path = [str(config_directory.resolve())]
        if config_name != "config":  # Hydra does not look for the primary config in searchpath.
            search_path = [str(primary_directory), "anyface://"]
            primary_directory = config_directory.resolve()
        locations = ",".join(map(quote_override_value, search_path))
        hydra_overrides.append(f"hydra.searchpath=[{locations}]")
    outer_hydra = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(str(primary_directory), version_base="1.3"):
            config_loader = GlobalHydra.instance().config_loader()
            yield ConfigComposer(config_loader, config_name, hydra_overrides)
    finally:
        if outer_hydra is not None:
            GlobalHydra.instance().initialize(outer_hydra)


def get_hydra() -> Any:
    """Return the Hydra instance of the enclosing `open_composer`."""
    return GlobalHydra.instance().hydra


@contextmanager
def translate_config_errors() -> Iterator[None]:
    """Raise the errors of Hydra, OmegaConf and the YAML parser as `UserError`."""
    try:
        yield
    except OverrideParseException as error:
        raise UserError(
            f"{error.override[:200]!r} is not a valid override ({str(error).splitlines()[0][:200]})"
            ". Write KEY=VALUE, and quote a value with spaces or brackets twice: "
            "\"KEY='a value'\"."
        ) from None
    except MissingConfigException as error:
        options = f" Choose from {', '.join(error.options)}." if error.options else ""
        raise UserError(
            f"The config {error.missing_cfg_file} does not exist.{options} "
            "--config-dir adds a directory of your own configs."
        ) from None
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise UserError(str(error) or str(error.__cause__)) from None
    except RecursionError:
        raise UserError(
            "A config file or an override exceeds the parser's nesting limit."
        ) from None


class ConfigComposer:
    """Composes configs from conf/, experiments/ and the user's config directory.

    Args:
        config_loader: The loader of an initialized Hydra.
        config_name: The primary config.
        hydra_overrides: Overrides of the `hydra` node that apply to every composition.
    """

    def __init__(
        self, config_loader: ConfigLoader, config_name: str, hydra_overrides: Sequence[str]
    ) -> None:
        self.config_loader = config_loader
        self.config_name = config_name
        self.hydra_overrides = list(hydra_overrides)
        self._compositions: dict[tuple[str, ...], DictConfig] = {}

    def list_group_options(self, group: str) -> list[str]:
        """Return the options of a config group, with those of its subdirectories."""
        loader, overrides = self.config_loader, self.hydra_overrides
        options = loader.get_group_options(group, overrides=overrides)
        for subgroup in loader.get_group_options(group, ObjectType.GROUP, overrides=overrides):
            nested_options = self.list_group_options(f"{group}/{subgroup}")
            options += [f"{subgroup}/{option}" for option in nested_options]
        return options

    def compose(self, overrides: Sequence[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        """Return the config with its `hydra` node, after adding the overrides that are implied."""
        with translate_config_errors():
            # Hydra takes the option of a group only as a string, and a dataset may be named 2024.
            overrides = [re.sub(r"^data=([\d.]+)$", r"data='\1'", text) for text in overrides]
            keys = {parse_override(text).key_or_group for text in overrides}
            if "trainer.max_epochs" in keys and "trainer.max_steps" not in keys:
                overrides.append("trainer.max_steps=null")
            config = self._load_config(overrides, mode)
            if not keys & {"data", "data.mix"} and OmegaConf.is_missing(config.data, "mix"):
                config = self._load_config([*overrides, "data=demo"], mode)
            return config

    def compose_job(
        self,
        overrides: Sequence[str],
        sweep_directory: Path | None = None,
        swept_keys: Sequence[str] = (),
        *,
        may_resume: bool = True,
    ) -> JobSpec:
        """Compose one job and validate its config.

        Args:
            overrides: Normalized overrides, each with a single value.
            sweep_directory: The parent of the job's run directory, if the job is in a sweep.
            swept_keys: The keys that the sweep varies.
            may_resume: Whether a version 1 run in the job's directory retains its stored settings.
        """
        with translate_config_errors():
            override_values = {
                override.key_or_group: format_override_value(override)
                for override in map(parse_override, overrides)
                if not override.is_hydra_override()
            }
            naming_overrides = {
                key: value
                for key, value in override_values.items()
                if key in swept_keys or not is_runtime_key(key)
            }
            config = self._compose_cached(overrides, swept_keys)
            if sweep_directory is not None:
                path = resolve_job_directory(sweep_directory, naming_overrides, swept_keys)
            else:
                path = Path(str(config.run_dir or f"runs/{make_directory_name(naming_overrides)}"))
            config.run_dir = str(path.expanduser().resolve())
            if may_resume and (state := RunDirectory(Path(config.run_dir)).read_version_1_state()):
                config = _restore_version_1_config(config, state, override_values)
            templates = flatten_config(to_container(config, resolve=False))
            resolved = to_container(config)

        references = {
            key: _make_absolute_key(match[1], key)
            for key, template in templates.items()
            if isinstance(template, str) and (match := _KEY_REFERENCE.fullmatch(template))
        }
        validate_config(resolved, references)
        settings = _extract_settings(resolved, templates, references)
        sweep_name = sweep_directory.name if sweep_directory else None
        return JobSpec(resolved, settings, override_values, list(swept_keys), sweep_name)

    def cache_composition(self, overrides: Sequence[str], config: DictConfig) -> None:
        """Let `compose_job` reuse a config that `compose` returned for `overrides`."""
        self._compositions[tuple(overrides)] = _remove_hydra_node(config)

    def _compose_cached(self, overrides: Sequence[str], swept_keys: Collection[str]) -> DictConfig:
        """Compose once for all jobs that differ only in swept scalar values."""
        cache_key, scalar_values = [], {}
        for text in overrides:
            override = parse_override(text)
            key, value = override.key_or_group, override.value()
            if key in swept_keys and _is_scalar_assignment(key, value):
                scalar_values[key] = value
                text = override.get_key_element()
            cache_key.append(text)
        if tuple(cache_key) not in self._compositions:
            self.cache_composition(cache_key, self.compose(overrides))
        config = self._compositions[tuple(cache_key)]
        for key, value in scalar_values.items():
            OmegaConf.update(config, key, value)
        return config

    def _load_config(self, overrides: Sequence[str], mode: RunMode) -> DictConfig:
        all_overrides = [*overrides, *self.hydra_overrides]
        try:
            return self.config_loader.load_configuration(self.config_name, all_overrides, mode)
        except HydraException as error:
            if isinstance(error.__cause__, ConfigAttributeError | ConfigKeyError):
                self._reject_unknown_key(str(error.__cause__.full_key), overrides, mode)
            raise

    def _reject_unknown_key(self, prefix: str, overrides: Sequence[str], mode: RunMode) -> None:
        """Raise for the override whose key starts with `prefix`, with the closest known key."""
        for text in overrides:
            key = parse_override(text).key_or_group
            if f"{key}.".startswith(f"{prefix}."):
                config = self._load_config([entry for entry in overrides if entry != text], mode)
                known_keys = flatten_config(to_container(config, resolve=False))
                matches = difflib.get_close_matches(key, known_keys, n=1, cutoff=0.75)
                suggestion = f"Did you mean {matches[0]}? " if matches else ""
                raise UserError(
                    f"The config has no key {key}. {suggestion}"
                    f"--show lists the keys, and +{text} adds a new one."
                )


def to_container(config: DictConfig, *, resolve: bool = True) -> dict[str, Any]:
    """Return the config as built-in values, without the `hydra` node."""
    config = _remove_hydra_node(config)
    container = OmegaConf.to_container(config, resolve=resolve, throw_on_missing=resolve)
    return cast(dict[str, Any], container)


def _restore_version_1_config(
    config: DictConfig, state: RunState, overrides: Mapping[str, str]
) -> DictConfig:
    """Return a copy of `config` with the defaults and the recipe that a version 1 run used."""
    config = copy.deepcopy(config)
    for key, (current_default, version_1_value) in VERSION_1_DEFAULTS.items():
        value = OmegaConf.select(config, key, default=MISSING)
        is_stored = state.settings.get(key, MISSING) == current_default
        if key not in overrides and value == current_default and not is_stored:
            OmegaConf.update(config, key, version_1_value, merge=False)

    # `init` may now have other depths, as the bundled model does. The run's checkpoint does not.
    is_fine_tuned_detector = config.get("init") and "keep_depths" in config.module
    if is_fine_tuned_detector and RunDirectory(Path(config.run_dir)).last_checkpoint_path.exists():
        config.module.init = "${run_dir}/last.ckpt"

    if not (recipe_settings := _select_recipe_settings(state, overrides)):
        return config
    templates = flatten_config(to_container(config, resolve=False))
    values = flatten_config(to_container(config))
    restored_keys = []
    for key, stored_value in recipe_settings.items():
        referenced_keys = _KEY_REFERENCE.findall(str(templates.get(key)))
        if any(map(is_runtime_key, referenced_keys)):
            continue
        if values.get(key) != stored_value:
            restored_keys.append(key)
        # An interpolation is replaced too, because the key that it refers to may be restored.
        if values.get(key) != stored_value or referenced_keys:
            OmegaConf.update(config, key, stored_value, merge=False, force_add=True)
    if restored_keys:
        logger.warning(
            "experiment=%s has changed since %s was started. The run retains its stored values of "
            "%s. To train the current recipe, choose another run_dir.",
            overrides["experiment"],
            config.run_dir,
            ", ".join(restored_keys),
        )
    return config


def _select_recipe_settings(state: RunState, overrides: Mapping[str, str]) -> dict[str, Any]:
    """Return the stored settings of a run of `experiment=`, except those of changed overrides.

    A changed config group, such as `experiment` or `model`, may set any key, so it yields {}.
    """
    changed_keys = [
        key for key in find_differing_keys(state.overrides, overrides) if not is_runtime_key(key)
    ]
    has_changed_group = any("." not in key and key not in state.settings for key in changed_keys)
    if "experiment" not in overrides or has_changed_group:
        return {}
    excluded_prefixes = (*_FORWARDING_PREFIXES, *(f"{key}." for key in changed_keys))
    return {
        key: value
        for key, value in state.settings.items()
        if not is_runtime_key(key) and not f"{key}.".startswith(excluded_prefixes)
    }


def _make_absolute_key(reference: str, key: str) -> str:
    """Resolve a reference such as `..mode`, relative to the key whose value it is."""
    name = reference.lstrip(".")
    level_count = len(reference) - len(name)
    return ".".join([*key.split(".")[:-level_count], name]) if level_count else name


def _is_scalar_assignment(key: str, value: object) -> bool:
    """Return whether an override sets a scalar, and does not select from a config group."""
    # A group's name has no dot, and only `data` has options that look like numbers.
    is_value_key = "." in key or (key != "data" and isinstance(value, int | float))
    return is_value_key and isinstance(value, int | float | str)


def _remove_hydra_node(config: DictConfig) -> DictConfig:
    if "hydra" not in config:
        return config
    return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])


def _extract_settings(
    config: dict[str, Any], templates: dict[str, Any], references: Collection[str]
) -> dict[str, Any]:
    """Return the values that determine a job's result, each under one dotted key.

    Args:
        config: The resolved config.
        templates: The flattened config before interpolation.
        references: The keys whose whole value is an interpolation of another key.
    """
    forwarded_prefixes = tuple(
        f"{key}." for key in references if key.startswith(_FORWARDING_PREFIXES)
    )
    settings = {}
    for key, value in flatten_config(config).items():
        if is_runtime_key(key) or f"{key}.".startswith(forwarded_prefixes):
            continue
        # A value such as ${run_dir}/extra must not change when the run directory is moved.
        referenced_keys = _KEY_REFERENCE.findall(str(templates.get(key)))
        settings[key] = templates[key] if any(map(is_runtime_key, referenced_keys)) else value
    # The JSON round trip makes `settings` equal to the values that are read from run.json.
    return cast(dict[str, Any], json.loads(json.dumps(settings, default=str)))
