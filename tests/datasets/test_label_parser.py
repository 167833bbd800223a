import pytest

from anyface_pl.core.errors import UserError
from tests.datasets.dataset_factories import make_voc_xml


@pytest.fixture
def prepare_classes(prepare):
    def prepare_objects(*class_names, **overrides):
        xml = make_voc_xml([f"<name>{name}</name>" for name in class_names])
        return prepare("voc", "a.jpg", files={"a.xml": xml}, **overrides)

    return prepare_objects


def test_classes_named_after_domains_need_no_option(prepare_classes):
    assert prepare_classes("animal", "cartoon").faces.domain.tolist() == ["animal", "cartoon"]
    with pytest.raises(UserError, match="several classes"):
        prepare_classes("animal", "car")


def test_several_classes_are_rejected_even_with_skip_bad(prepare_classes):
    with pytest.raises(UserError, match=r"'mask' \(2\), 'bare' \(1\)"):
        prepare_classes("mask", "bare", "mask", skip_bad=True)


def test_class_name_takes_precedence_over_wildcard(prepare_classes):
    dataset = prepare_classes("man", "cat", "woman", classes={"*": "human", "cat": "animal"})
    assert dataset.faces.domain.tolist() == ["human", "animal", "human"]


def test_misspelled_class_is_rejected(prepare_classes):
    with pytest.raises(UserError, match=r"No box has the class msak.*'mask' \(1\)"):
        prepare_classes("mask", "bare", classes={"bare": "human", "msak": "human"})
