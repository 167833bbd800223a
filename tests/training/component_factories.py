"""Modules, datamodules and Trainers built from the bundled configs, on synthetic data."""

from functools import cache

from lightning import Trainer

from anyface_pl.core.file_io import get_resource_directory
from anyface_pl.launch.components import TrainingComponents, build_module_and_datamodule
from anyface_pl.launch.config_composer import compose_job
from anyface_pl.shards.mixture import parse_mix
from tests.model_factories import TINY_OVERRIDES

_SMALL_IMAGES = ["data.image_size=64", "model.size=64", "data.batch_size=4"]
_SMALL_CROP_NETWORK = [
    "backbone=swift",
    "backbone.stem=8",
    "backbone.widths=[8,8,16,16]",
    "backbone.depths=[0,0,0,0]",
    "data.image_size=32",
    "data.batch_size=8",
]
TINY_DETECTORS = {
    "anyface_swift": TINY_OVERRIDES,
    "anyface_n": [
        "model=anyface_n",
        *["backbone.stem=8", "backbone.widths=[8,8,16,16]", "backbone.depths=[1,1,1,1]"],
        *["neck.width=8", "neck.max_width=16", *_SMALL_IMAGES],
    ],
    "van_fcos": [
        "model=van_fcos",
        *["backbone.widths=[8,8,8,8]", "backbone.depths=[1,1,1,1]", "neck.width=8"],
        *_SMALL_IMAGES,
    ],
    "yolov3_landmarks": [
        "model=yolov3_landmarks",
        *["backbone.name=test_efficientnet", "neck.width=8", "neck.depth=1", *_SMALL_IMAGES],
    ],
}
TINY_MODELS = TINY_DETECTORS | {
    "mtcnn": ["model=mtcnn", "model.windows=8", *_SMALL_IMAGES],
    "gate": ["model=gate", *_SMALL_CROP_NETWORK],
    "facenet": ["model=facenet", *_SMALL_CROP_NETWORK, "data.mix=people"],
}


def build_tiny_experiment(root, model="anyface_swift", *overrides):
    """Return the module and the datamodule of a very small version of the preset `model`."""
    data_overrides = [f"data.root={root}", "data=synthetic", "data.workers=0"]
    return build_module_and_datamodule(
        _compose_config(*data_overrides, *TINY_MODELS[model], *overrides)
    )


@cache
def _compose_config(*overrides):
    """Compose and cache a config. Composition takes longer than a tiny model's training step."""
    return compose_job(overrides).config


def make_trainer(**arguments):
    """Return a stock CPU Trainer with logging and checkpointing disabled by default."""
    defaults = {
        "accelerator": "cpu",
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    }
    return Trainer(**defaults | arguments)


def list_config_options(directory):
    return sorted(path.stem for path in directory.glob("*.yaml"))


def build_components(root, overrides):
    """Build a job's components, substituting synthetic data for each dataset of data.mix."""
    overrides = [*overrides, f"data.root={root}", f"run_dir={root}/run", "teacher=null"]
    config = compose_job([*overrides, "init=null"]).config
    if "pretrained" in config["backbone"]:
        overrides.append("backbone.pretrained=false")
    if (stage := config["model"].get("stage", 1)) > 1:
        overrides.append(f"init={root}/stage{stage - 1}.ckpt")
    else:
        is_frozen = config["model"].get("freeze_detector")
        overrides.append("init=anyface_swift" if is_frozen else "init=null")
    for name in parse_mix(config["data"]["mix"]):
        if not (root / name).exists():
            # `anyface align` makes the dataset RECIPE_landmarks, for an embedder.
            recipe_name = name.removesuffix("_landmarks")
            assert recipe_name in list_config_options(get_resource_directory("data_prep"))
            (root / name).symlink_to(root / ("synthetic" if name == recipe_name else "lfw_view1"))
    return TrainingComponents(compose_job(overrides))
