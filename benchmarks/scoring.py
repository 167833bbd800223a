"""Time the evaluation of prediction files on WIDER FACE val against pycocotools.

    python benchmarks/scoring.py SHARDS PREDICTIONS [--repeats 3]

PREDICTIONS is a directory in WIDER FACE's format. Both are timed from files to metrics, without
imports or plots. This package computes every metric of `anyface evaluate`. pycocotools computes
COCO AP with its default limit of 100 detections, which skips most of the work on crowded images.
"""

import argparse
import json
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from timing import format_median_range, time_runners

from anyface_pl.evaluation.prediction_files.wider import read_wider_directory
from anyface_pl.evaluation.runner import EvaluationRunner
from anyface_pl.shards.shard_set import ShardSet


def iter_coco_boxes(image_id, faces):
    for x1, y1, x2, y2 in faces.boxes.tolist():
        yield {"image_id": image_id, "category_id": 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}


def write_coco_files(shards, predictions, annotation_path, results_path):
    # pycocotools ranks equal scores by image id, and this package by image name.
    records = sorted(ShardSet(shards).iter_records("val"), key=lambda record: record.name)
    prediction_file = read_wider_directory(predictions, records)
    images, gt_boxes, detections = [], [], []
    for image_id, record in enumerate(records):
        images.append({"id": image_id, "file_name": record.name})
        for box, ignore in zip(
            iter_coco_boxes(image_id, record.faces), record.faces.ignore, strict=True
        ):
            area = box["bbox"][2] * box["bbox"][3]
            gt_boxes.append(box | {"id": len(gt_boxes) + 1, "area": area, "iscrowd": int(ignore)})
        faces = prediction_file.read_faces(record.name)
        for box, score in zip(iter_coco_boxes(image_id, faces), faces.scores.tolist(), strict=True):
            detections.append(box | {"score": round(score, 7)})
    payload = {"info": {}, "images": images, "annotations": gt_boxes, "categories": [{"id": 1}]}
    annotation_path.write_text(json.dumps(payload))
    results_path.write_text(json.dumps(detections))
    print(f"{len(images):,} images, {len(gt_boxes):,} faces, {len(detections):,} detections")


def run_pycocotools(annotation_path, results_path, *, capped=True):
    """Return AP and AP50."""
    gt_index = COCO(annotation_path)
    evaluator = COCOeval(gt_index, gt_index.loadRes(str(results_path)), "bbox")
    if not capped:
        evaluator.params.maxDets, evaluator.params.areaRng = [10**6], evaluator.params.areaRng[:1]
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"][:, :, 0, 0, -1]
    return precision.mean(), precision[0].mean()


def run_evaluator(predictions, shards, annotation_path=None):
    runner = EvaluationRunner(
        str(predictions), ShardSet(shards), "val", coco_annotation_path=annotation_path
    )
    metrics = runner.evaluate_prediction_files()[1].metrics
    return tuple(metrics[f"{runner.dataset.info.name}/{key}"] for key in ("ap", "ap50"))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("shards", type=Path)
    parser.add_argument("predictions", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with TemporaryDirectory() as directory:
        annotation_path = Path(directory, "annotations.json")
        results_path = Path(directory, "results.json")
        write_coco_files(options.shards, options.predictions, annotation_path, results_path)
        runners = {
            "pycocotools": lambda: run_pycocotools(annotation_path, results_path),
            "anyface, from the WIDER directory": lambda: run_evaluator(
                options.predictions, options.shards
            ),
            "anyface, from COCO results": lambda: run_evaluator(
                results_path, options.shards, annotation_path
            ),
        }
        seconds = time_runners(runners, options.repeats)
        for name, times in seconds.items():
            ratio = format_median_range(seconds["pycocotools"] / times, 1)
            print(f"{name}: {format_median_range(times)} s, {ratio} times pycocotools' speed")
        with redirect_stdout(None):
            uncapped = run_pycocotools(annotation_path, results_path, capped=False)
        print("AP and AP50 of pycocotools without its cap: {:.6f} {:.6f}".format(*uncapped))
        print(
            "AP and AP50 of anyface: {:.6f} {:.6f}".format(*runners["anyface, from COCO results"]())
        )


if __name__ == "__main__":
    main()
