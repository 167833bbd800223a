"""Run every benchmark that has a peer or a target, in sequence. `nox -s bench` calls this.

    python benchmarks/run_all.py WIDER [--shards SHARDS] [--yunet FILE] [--scrfd FILE] [--only NAME]

WIDER is the WIDER FACE download. Without --shards, it is first prepared in a temporary directory.
"""

import argparse
import itertools
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import run_command

BENCHMARK_NAMES = [
    *["stream", "training", "families", "gpu", "scoring", "prepare", "predict", "bundled"],
    *["mtcnn", "startup", "growth"],
]
GPU_MODELS = ("anyface_n", "anyface_m", "van_fcos", "yolov3_landmarks")


def list_invocations(options, shards, photos, predictions):
    """Return the argument lists with which each benchmark is run."""
    peer_paths = [path for path in (options.yunet, options.scrfd) if path]
    return {
        "stream": [[shards]],
        "training": [[shards]],
        "families": [[]],
        "gpu": [
            [shards, "--models", model, "--cores", core_count]
            for model, core_count in itertools.product(GPU_MODELS, (8, 16))
        ],
        "scoring": [[shards, predictions]],
        "prepare": [[options.wider, "--images", 3000]],
        "predict": [[photos, "--images", 40, "--parts", "peer", "timings"]],
        "bundled": [[photos, *peer_paths]],
        "mtcnn": [[photos, "--images", 20]],
        "startup": [[shards]],
        "growth": [["--shards", shards]],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("wider", type=Path)
    parser.add_argument("--shards", type=Path, help="WIDER, prepared")
    parser.add_argument("--yunet", type=Path, help="yunet_n_dynamic.onnx")
    parser.add_argument("--scrfd", type=Path, help="scrfd_500m_kps.onnx")
    parser.add_argument("--predictions", type=Path, help="by default the bundled model's")
    parser.add_argument("--only", nargs="+", choices=BENCHMARK_NAMES, default=BENCHMARK_NAMES)
    options = parser.parse_args()
    photos, failed_names = options.wider / "WIDER_val/images", []
    if not photos.is_dir():
        parser.error(f"{photos} does not exist.")
    anyface = [sys.executable, "-m", "anyface_pl"]
    with TemporaryDirectory() as directory:
        shards = options.shards or Path(directory, "wider")
        if not options.shards:
            source = ["wider", options.wider, "--allow-missing"]
            run_command(*anyface, "prepare", *source, "--out", shards)
        predictions = options.predictions or Path(directory, "predictions/wider")
        if "scoring" in options.only and not options.predictions:
            # With a lower threshold, pycocotools takes many minutes per repetition.
            flags = ["--threshold", 0.2, "--no-draw", "--wider", "--out", predictions.parent]
            run_command(*anyface, "predict", photos, *flags)
        invocations = list_invocations(options, shards, photos, predictions)
        for name in options.only:
            print(f"\n== {name}", flush=True)
            script_path = Path(__file__).with_name(f"{name}.py")
            for arguments in invocations[name]:
                if subprocess.call([sys.executable, script_path, *map(str, arguments)]):
                    failed_names.append(name)
    if failed_names:
        sys.exit(f"These benchmarks failed: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
