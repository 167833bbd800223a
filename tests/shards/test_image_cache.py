import gc
import os
import pickle
from multiprocessing import get_context

import numpy as np
import pytest

from anyface_pl.core.errors import UserError
from anyface_pl.shards.image_cache import ImageCache, parse_cache_budget


def make_image(seed):
    return np.random.default_rng(seed).integers(256, size=(100, 90 + seed, 3), dtype=np.uint8)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_concurrent_processes_share_entries(tmp_path):
    cache = ImageCache(4_000_000, str(tmp_path))

    def add_images(first_seed):
        # A new instance, as in another rank, instead of the inherited one.
        rank_cache = pickle.loads(pickle.dumps(cache))
        for seed in range(first_seed, 30, 3):
            rank_cache.add_image(seed << 40, 1, make_image(seed))

    processes = [get_context("fork").Process(target=add_images, args=(i,)) for i in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    for seed in range(30):
        np.testing.assert_array_equal(cache.get_image(seed << 40, 1), make_image(seed))
    assert cache.get_image(0, 2) is None and not cache.get_image(0, 1).flags.writeable


@pytest.mark.parametrize("image", [make_image(0), make_image(0)[:1, :1]], ids=["large", "tiny"])
def test_full_cache_respects_budget_and_retains_entries(tmp_path, image):
    cache = ImageCache(1_000_000, str(tmp_path))
    for index in range(400):
        cache.add_image(index * 244, 1, image)  # all keys collide in a table of 244 slots
    assert 30 < len(cache) < 244 and os.fstat(cache._descriptor).st_size == 1_000_000
    np.testing.assert_array_equal(cache.get_image((len(cache) - 1) * 244, 1), image)
    assert cache.get_image(399 * 244, 1) is None


def test_cache_is_freed_with_its_last_instance(tmp_path):
    cache = ImageCache(1_000_000, str(tmp_path))
    cache.add_image(1, 1, make_image(0))
    del cache
    gc.collect(0)
    assert not len(ImageCache(1_000_000, str(tmp_path)))


def test_budget_exceeding_shared_memory_is_rejected(tmp_path):
    with pytest.raises(UserError, match=r"data\.cache=20000\.0GB exceeds"):
        ImageCache(parse_cache_budget("20TB"), str(tmp_path)).add_image(1, 1, make_image(0))


@pytest.mark.parametrize("budget", ["large", "-1GB", 8, True])
def test_invalid_budget_is_rejected(budget):
    with pytest.raises(UserError, match=r"data\.cache"):
        parse_cache_budget(budget)
