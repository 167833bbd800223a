from pathlib import Path

import pytest

from anyface_pl import apps, load
from anyface_pl.identity.gate import GatedDetector

EXAMPLE_DIRECTORY = Path(apps.__file__).with_name("examples")


@pytest.mark.parametrize(("name", "expected"), [("astronaut", "human"), ("cat", "animal")])
def test_bundled_analyser_classifies_boxes_of_another_detector(name, expected):
    detector = GatedDetector(load(), "anyface_swift")
    faces = detector.detector.predict(EXAMPLE_DIRECTORY / f"{name}.jpg")[0]
    faces.domain[0] = "cartoon"
    assert list(detector.classify_domains(faces).domain) == [expected]
