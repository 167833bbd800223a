import numpy as np
import pytest

from anyface_pl.core.errors import UserError
from anyface_pl.core.landmark_schemes import FIVE, SCHEMES, LandmarkScheme


@pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
def test_flip_commutes_with_conversion_to_five_landmarks(scheme):
    landmarks = np.random.default_rng(0).random((1, scheme.landmark_count, 2), np.float32)
    np.testing.assert_allclose(
        scheme.convert_landmarks(landmarks[:, scheme.get_flip_order()], FIVE),
        scheme.convert_landmarks(landmarks, FIVE)[:, FIVE.get_flip_order()],
        rtol=1e-5,
    )


def test_flip_without_flip_pairs_is_rejected():
    with pytest.raises(UserError, match="flip_pairs"):
        LandmarkScheme("custom", 4).get_flip_order()
