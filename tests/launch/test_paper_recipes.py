import pytest

from anyface_pl.launch.config_composer import compose_job


def test_anyface_recipe_learns_three_weights_at_authors_learning_rate():
    config = compose_job(["experiment=anyface_paper"]).config
    assert config["loss"]["weighting"] == "learnt"
    assert config["loss"]["learnt_terms"] == [["box", "dfl"], ["landmarks"], ["age"]]
    # The authors' loss is the batch size times this package's loss.
    batch_size = config["data"]["batch_size"]
    assert config["optim"]["lr"] / batch_size == pytest.approx(0.01)
    assert config["trainer"]["gradient_clip_val"] * batch_size == pytest.approx(10, rel=1e-3)


@pytest.mark.parametrize("experiment", ["van_fcos_paper", "yolov3_paper"])
def test_recipe_has_no_weight_average_or_clipping(experiment):
    config = compose_job([f"experiment={experiment}"]).config
    assert config["ema"] is None and config["trainer"]["gradient_clip_val"] is None


def test_weighting_runs_differ_only_in_weighting():
    learnt_settings, fixed_settings = (
        compose_job(["experiment=anyface_weighting", f"loss={name}"]).settings
        for name in ("anyface", "anyface_fixed")
    )
    assert learnt_settings["loss.weighting"] == "learnt"
    assert fixed_settings["loss.weighting"] == "fixed"
    assert learnt_settings | {"loss.weighting": "fixed"} == fixed_settings
