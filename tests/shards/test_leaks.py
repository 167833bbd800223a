import numpy as np
import pytest
from PIL import ImageOps

from anyface_pl.core.errors import UserError
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.shards.hash_set import decode_hash_set, encode_hash_set, truncate_hashes
from anyface_pl.shards.leaks import find_seen_images
from anyface_pl.shards.mixture import Mixture
from anyface_pl.shards.shard_set import ShardSet
from tests.shards.image_factories import make_texture, write_image_dataset


@pytest.fixture(scope="module")
def data_root(tmp_path_factory):
    data_root = tmp_path_factory.mktemp("datasets")
    train_images = {
        "unique.jpg": make_texture(0),
        "resized.jpg": make_texture(1, (200, 150)),
        "resized_rot15.jpg": make_texture(1).rotate(15),
        "flipped.jpg": ImageOps.mirror(make_texture(2)),
        "a_jpg.rf.1.jpg": make_texture(3).rotate(15),
        "b_jpg.rf.1.jpg": make_texture(4),
    }
    val_images = {"1.jpg": make_texture(1), "a_jpg.rf.2.jpg": make_texture(3)}
    write_image_dataset(data_root / "first", {"train": train_images, "val": val_images})
    # The name b_jpg.rf.2.jpg is unrelated to the equal name in the other dataset.
    dev_images = {"2.jpg": make_texture(2), "b_jpg.rf.2.jpg": make_texture(5)}
    write_image_dataset(
        data_root / "second", {"train": {"6.jpg": make_texture(6)}, "dev": dev_images}
    )
    return data_root


def make_mixture(data_root, mix):
    return Mixture(str(data_root), mix, seed=0, batch_size=1)


def read_record_names(dataset, split, indices):
    return sorted(record.name for record, _ in dataset.read(split, indices))


def test_training_excludes_near_duplicates_of_any_evaluation_split(data_root):
    mixture = make_mixture(data_root, "first+second:0")
    names = read_record_names(mixture.datasets["first"], "train", mixture.train_indices["first"])
    assert names == ["b_jpg.rf.1.jpg", "unique.jpg"] and mixture.leaked_counts == {"first": 4}


def test_seen_images_include_those_of_initial_model(data_root, tmp_path):
    inherited = make_mixture(data_root, "second").encode_trained_images()
    trained_images = make_mixture(data_root, "first").encode_trained_images(inherited)
    encoded_text = ModelMetadata("model", {}, trained_images=trained_images).to_json()
    images = {f"{seed}.jpg": make_texture(seed) for seed in (0, 6, 7)}
    images["excluded_from_training.jpg"] = make_texture(1, (200, 150))
    dataset = ShardSet(write_image_dataset(tmp_path / "resplit", {"val": images}))
    is_seen = find_seen_images(ModelMetadata.from_json(encoded_text, "model"), dataset, "val")
    assert read_record_names(dataset, "val", np.flatnonzero(is_seen)) == ["0.jpg", "6.jpg"]
    assert not find_seen_images(ModelMetadata("older", {}), dataset, "val").any()


@pytest.mark.parametrize("hash_count", [0, 1, 150_000])
def test_hash_set_round_trips_in_under_0_9_mb(hash_count):
    hashes = np.random.default_rng(0).integers(2**64, size=hash_count, dtype=np.uint64)
    encoded_text = encode_hash_set(hashes)
    assert len(encoded_text) < 900_000
    np.testing.assert_array_equal(decode_hash_set(encoded_text), np.unique(truncate_hashes(hashes)))


def test_corrupt_hash_set_is_reported():
    with pytest.raises(UserError, match="trained_images"):
        decode_hash_set(encode_hash_set(np.arange(99, dtype=np.uint64))[:-8])
