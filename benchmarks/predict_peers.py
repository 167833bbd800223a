"""The `peer` part of predict.py: YOLOv8n-pose's architecture, here and in Ultralytics.

Both networks have five landmarks and are untrained, so neither detects a face.
"""

import os
from functools import partial
from pathlib import Path

import yaml
from PIL import Image
from timing import format_median_range, time_runners

from anyface_pl import Faces, load
from anyface_pl.core.file_io import get_resource_directory
from anyface_pl.core.label_schema import LabelSchema
from anyface_pl.core.landmark_schemes import FIVE
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.shards.manifest import DatasetInfo
from anyface_pl.shards.record import Record
from anyface_pl.shards.writer import DatasetEntry, write_dataset


def count_faces(predictor, source):
    results = predictor.predict(source)
    return len(results) if isinstance(results, Faces) else sum(map(len, results))


def export_both_formats(checkpoint_path, onnx_path):
    from anyface_pl.export.runner import export_checkpoint

    export_checkpoint(checkpoint_path, onnx_path)
    return {"ONNX": onnx_path, "PyTorch": checkpoint_path}


def write_untrained_anyface_n(path):
    from anyface_pl.models.builder import build_module
    from anyface_pl.models.checkpoint import save_network

    architecture = {"_target_": "anyface_pl.models.detector.Detector"}
    for group, name in (("backbone", "csp_n"), ("neck", "pan_n"), ("head", "anyface")):
        config_path = get_resource_directory("conf") / group / f"{name}.yaml"
        architecture[group] = yaml.safe_load(config_path.read_text())
    architecture["head"]["box_width"] = 64  # As in YOLOv8, with no channels for attributes.
    labels, trained_tasks = LabelSchema(scheme=FIVE), {"boxes": ["human"], "landmarks": ["human"]}
    metadata = ModelMetadata("anyface_n", architecture, labels=labels, trained_tasks=trained_tasks)
    save_network(path, build_module(architecture, labels=labels), metadata)
    return path


def export_int8(checkpoint_path, photo_paths, scratch_directory):
    """Calibrate on three photos. The speed does not depend on which."""
    from anyface_pl.export.runner import export_checkpoint

    entries = (
        DatasetEntry(split, Record(path.name, Faces.from_arrays(), *Image.open(path).size), path)
        for split, path in zip(("val", "train", "train", "train"), photo_paths, strict=False)
    )
    dataset_directory, int8_path = (
        scratch_directory / "calibration",
        scratch_directory / "int8.onnx",
    )
    write_dataset(dataset_directory, DatasetInfo("photos"), entries)
    export_checkpoint(checkpoint_path, int8_path, calibration_dataset=str(dataset_directory))
    return int8_path


def make_ultralytics_runners(photo_directory, scratch_directory):
    """Return runners for the PyTorch model and for its dynamic-shape ONNX export."""
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
    import torch

    thread_count = torch.get_num_threads()
    import ultralytics

    def run_model(model):
        torch.set_num_threads(thread_count)  # Ultralytics lowers it when a predictor starts.
        for _ in model.predict(photo_directory, stream=True, verbose=False, device="cpu"):
            pass

    stock_config_path = next(Path(ultralytics.__file__).parent.rglob("yolov8-pose.yaml"))
    config = yaml.safe_load(stock_config_path.read_text()) | {"nc": 1, "kpt_shape": [5, 3]}
    config_path, weights_path = (scratch_directory / f"yolov8n-pose.{s}" for s in ("yaml", "pt"))
    config_path.write_text(yaml.dump(config))
    torch_model = ultralytics.YOLO(config_path)
    torch_model.save(weights_path)
    # Dynamic shapes let it pad to a multiple of the stride, as anyface does, and not to a square.
    onnx_path = ultralytics.YOLO(weights_path).export(
        format="onnx", dynamic=True, simplify=False, device="cpu"
    )
    return {
        "Ultralytics": partial(run_model, torch_model),
        "Ultralytics ONNX": partial(run_model, ultralytics.YOLO(onnx_path, task="pose")),
    }


def compare_with_ultralytics(photo_directory, repeat_count, scratch_directory):
    runners = make_ultralytics_runners(photo_directory, scratch_directory)
    peer_names = list(runners)
    photo_paths = sorted(photo_directory.iterdir())
    checkpoint_path = write_untrained_anyface_n(scratch_directory / "n.ckpt")
    model_paths = export_both_formats(checkpoint_path, scratch_directory / "n.onnx")
    model_paths["ONNX int8"] = export_int8(checkpoint_path, photo_paths, scratch_directory)
    predictors = {name: load(path, device="cpu") for name, path in model_paths.items()}
    predictors["bfloat16"] = load(checkpoint_path, device="cpu", half=True)
    for name, predictor in predictors.items():
        runners[name] = partial(count_faces, predictor, photo_directory)
    seconds = time_runners(runners, repeat_count)
    for name, times in seconds.items():
        speedups = (
            f"over {peer} {format_median_range(seconds[peer] / times)}" for peer in peer_names
        )
        throughput = format_median_range(len(photo_paths) / times, 1)
        print(f"{name:17} images/s {throughput}; {'; '.join(speedups)}")
