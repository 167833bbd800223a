import copy

import pytest

from anyface_pl.core.errors import UserError
from anyface_pl.launch.config_composer import compose_job
from anyface_pl.launch.config_validation import validate_config

INVALID_VALUES = {
    "optim.lr": ["nan", "-1", "abc"],
    "optim.name": ["sdg", "3", "null"],
    "loss.gains.box": ["-1", "inf", "x"],
    "augment.flip": ["7", "-0.1", "true"],
    "data.temperature": ["nan", "-1", "hot"],
    "data.batch_size": ["0", "4.5", "null"],
    "model.crop_size": ["0", "-3", "[]"],
    "model.threshold": ["7", "nan", "high"],
    "backbone.stem": ["0", "1.5", "x"],
    "logger.mode": ["x", "1", "[]"],
    "ema": ["2", "nan", "x"],
    "seed": ["-1", "1.5", "null"],
    "trainer.devices": ["0", "two", "1.5"],
    "trainer.max_steps": ["0", "x", "nan"],
    "trainer.precision": ["31", "half", "[]"],
    "+trainer.speed": ["1", "x", "[]"],
    "+neck.height": ["1", "x", "[]"],
}


@pytest.mark.parametrize("index", range(3))
def test_every_invalid_key_is_named_once(index):
    overrides = [f"{key}={values[index]}" for key, values in INVALID_VALUES.items()]
    with pytest.raises(UserError) as error:
        compose_job(["data=a", *overrides])
    named_keys = [line.partition("=")[0] for line in str(error.value).splitlines()]
    assert sorted(named_keys) == sorted(key.lstrip("+") for key in INVALID_VALUES)


def iter_numeric_leaves(node):
    for key, value in node.items():
        if isinstance(value, dict):
            yield from iter_numeric_leaves(value)
        elif isinstance(value, int | float) and not key.startswith("_"):
            yield node, key


@pytest.mark.parametrize(
    "model", ["anyface_swift", "van_fcos", "yolov3_landmarks", "mtcnn", "gate", "facenet"]
)
def test_every_constructor_argument_has_checked_range(model):
    config = copy.deepcopy(compose_job([f"model={model}", "data=a"]).config)
    nodes = {name: config[name] for name in ("module", "datamodule", "callbacks")}
    unchecked_keys = []
    for parent, key in iter_numeric_leaves(nodes):
        original_value, parent[key] = parent[key], -12345
        try:
            validate_config(config, {})
            unchecked_keys.append(key)
        except UserError:
            pass
        parent[key] = original_value
    assert not unchecked_keys


def test_user_target_is_checked_against_its_annotations(write_user_package):
    source = "class Part:\n    def __init__(self, size: int, name: str = None): ..."
    write_user_package(parts=source, broken="import missing_dependency")
    target = "+extra._target_=user_package.parts.Part"
    compose_job(["data=a", target, "+extra.size=3", "+extra.name=null"])
    with pytest.raises(UserError, match=r"extra\.size='big' is invalid"):
        compose_job(["data=a", target, "+extra.size=big"])
    with pytest.raises(UserError, match=r"neck\._target_=.* cannot be imported"):
        compose_job(["data=a", "neck._target_=user_package.parts.Typo"])
    with pytest.raises(ModuleNotFoundError, match="missing_dependency"):
        compose_job(["data=a", "neck._target_=user_package.broken.Part"])
