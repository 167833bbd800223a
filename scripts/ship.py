"""Train the bundled models, and write their files into the package.

    python scripts/ship.py SHARDS [--teacher FILE] [--runs DIR] [--out DIR] [KEY=VALUE ...]

SHARDS holds the prepared datasets that docs/model-card.md lists. Without --teacher this makes the
detector and its analyser, and with it the embedder. Repeating the command resumes it.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import onnx

from anyface_pl.inference.model_paths import (
    BUNDLED_DETECTOR_STEM,
    BUNDLED_EMBEDDER_NAME,
)
from anyface_pl.launch.config_composer import compose_job
from anyface_pl.models.checkpoint import load_network, save_network
from anyface_pl.shards.mixture import parse_mix
from anyface_pl.shards.shard_set import ShardSet

DETECTOR_STAGES = (
    "swift/detector",
    "swift/detector_finetune",
    "swift/analyser",
    "swift/analyser_finetune",
)
EMBEDDER_DATASETS = ("fairface", "utkface", "cfp", "pins", "lfw_view1")


def run_anyface(*arguments):
    subprocess.run([sys.executable, "-m", "anyface_pl", *map(str, arguments)], check=True)


def train_experiment(experiment, options, *overrides):
    """Train an experiment, and return its run directory."""
    run_directory = options.runs / Path(experiment).name
    paths = [f"data.root={options.shards}", f"run_dir={run_directory}"]
    run_anyface("train", f"experiment={experiment}", *paths, *overrides, *options.overrides)
    return run_directory


def package_detector(checkpoint_path, shards, output_directory):
    """Write a checkpoint with float16 weight matrices, and the int8 ONNX file of that."""
    network, metadata = load_network(checkpoint_path)
    for weight in network.parameters():
        if weight.ndim > 1:
            weight.data = weight.data.half()
    output_path = output_directory / f"{BUNDLED_DETECTOR_STEM.name}.ckpt"
    save_network(output_path, network, metadata)
    onnx_path = output_path.with_suffix(".onnx")
    run_anyface("export", output_path, "--out", onnx_path, "--int8", shards / "wider")


def store_weights_as_float16(onnx_path):
    """Store weight matrices as float16, in place. onnxruntime casts them back when it loads."""
    model = onnx.load(onnx_path)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.dims) > 1:
            name, half_name = tensor.name, f"{tensor.name}_float16"
            weights = onnx.numpy_helper.to_array(tensor).astype("float16")
            tensor.CopyFrom(onnx.numpy_helper.from_array(weights, half_name))
            cast = onnx.helper.make_node("Cast", [half_name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    onnx.save(model, onnx_path)


def package_embedder(run_directory, shards, output_directory):
    """Write a run's embedder as a calibrated ONNX file with float16 weight matrices."""
    exported_path, calibrated_path = run_directory / "model.onnx", run_directory / "calibrated.onnx"
    run_anyface("export", run_directory, "--out", exported_path)
    store_weights_as_float16(exported_path)
    # The run's own calibration, on Pins and CFP, is far too strict at low false-accept rates.
    calibration = [shards / "lfw_view1_landmarks", "--split", "train"]
    calibrated_path.unlink(missing_ok=True)
    run_anyface("calibrate", *calibration, "--embedder", exported_path, "--out", calibrated_path)
    shutil.copyfile(calibrated_path, output_directory / f"{BUNDLED_EMBEDDER_NAME}.onnx")


def make_detector(options):
    for stage in DETECTOR_STAGES:  # A missing dataset is reported before hours of training.
        config = compose_job([f"experiment={stage}", "init=null", *options.overrides]).config
        for name in parse_mix(config["data"]["mix"]):
            ShardSet(options.shards / name)
    # last.ckpt, since the few dev images of the smallest datasets would select best.ckpt by chance.
    checkpoint_path = train_experiment(DETECTOR_STAGES[0], options) / "last.ckpt"
    for stage in DETECTOR_STAGES[1:]:
        checkpoint_path = train_experiment(stage, options, f"init={checkpoint_path}") / "last.ckpt"
    package_detector(checkpoint_path, options.shards, options.out)


def make_embedder(options):
    for name in EMBEDDER_DATASETS:
        if not (aligned_path := options.shards / f"{name}_landmarks").exists():
            run_anyface("align", options.shards / name, "--out", aligned_path, "--size", 96)
    teacher = f"teacher={options.teacher}"
    run_directory = train_experiment("identity/embedder_bundled", options, teacher)
    package_embedder(run_directory, options.shards, options.out)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shards", type=Path)
    parser.add_argument("--teacher", help="the embedder to distill")
    parser.add_argument("--runs", type=Path, default=Path("runs/shipped"))
    parser.add_argument("--out", type=Path, default=BUNDLED_DETECTOR_STEM.parent)
    options, overrides = parser.parse_known_args()
    options.overrides = overrides
    options.out.mkdir(parents=True, exist_ok=True)
    (make_embedder if options.teacher else make_detector)(options)


if __name__ == "__main__":
    main()
