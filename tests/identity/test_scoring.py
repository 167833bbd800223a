from pathlib import Path

from anyface_pl.identity.scoring import evaluate
from anyface_pl.shards.shard_set import ShardSet


def test_onnx_embedder_is_evaluated_with_its_calibration(model_directory):
    dataset = ShardSet(model_directory / "people")
    results = evaluate(model_directory / "calibrated.onnx", dataset, "val", Path("out"))
    assert results.metrics["people/auc"] > 0.99
    assert results.metrics["people/pair_accuracy"] > 0.95
    assert results.metrics["people/true_accept_rate"] > 0.95
    assert results.metrics["people/false_accept_rate"] < 0.01
    assert results.lower_is_better == {"people/false_accept_rate"}
    assert Path("out/plots/people_roc.png").exists()
