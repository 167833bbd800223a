import pytest

from anyface_pl.core.errors import UserError


def test_recipe_declares_scheme_and_attributes(prepare):
    recipe = """
read: {reader: table}
domain: animal
scheme: {name: snout, points: 3, flip_pairs: [[0, 1]], converts_to: {five: [[0], [1], [2], [], []]}}
box_from_points: [0.5, 0, 0, 1]
attributes:
  collar: {codes: {no: none, 007: red}}
  weight: {kind: numeric, field: kg}
"""
    header = "image,point0_x,point0_y,point1_x,point1_y,point2_x,point2_y,collar,kg\n"
    rows = "a.jpg,40,20,80,30,,,No,4.5\nb.jpg,40,20,80,30,60,50,007,12\n"
    files = {"pets.yaml": recipe, "labels.csv": header + rows}
    dataset = prepare("pets.yaml", "a.jpg", "b.jpg", files=files)
    assert dataset.faces.boxes.tolist() == [[20, 20, 80, 40]] and not dataset.info.exhaustive
    assert dataset.faces.landmark_mask.tolist() == [[True, True, False]]
    collar, weight = dataset.info.labels.attributes
    assert (collar.classes, weight.range) == (["none", "red"], [4.5, 12])
    assert dataset.info.labels.scheme.get_flip_order().tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    "lines, message",
    [
        ("domian: animal", "line 2: domian: unknown key"),
        ("domain: fish", "line 2: domain"),
        ("split:\n  val: 15", "line 3: split.val"),
        ("scheme: {name: two, points: 2, flip_pairs: [[0, 2]]}", r"line 2: .*'two'.*\[2\]"),
        ("scheme: {name: two, points: 2, flips: []}", "line 2: scheme.flips: unknown key"),
        ("scheme: {name: five, points: 5}", "built in"),
        ("keypoints: [a, b]", "one entry for each landmark"),
        ("leave_out: {person: '('}", "line 2: leave_out.person"),
        ("attributes: [colour]", "No face has a value for 'colour'"),
        ("format: 2", "format version 2"),
        ("a: [", "not valid YAML"),
        ("split: {val: 0.5}\nsplit: {dev: 0.1}", "line 3: repeats the key 'split'"),
    ],
)
def test_invalid_recipe_is_rejected_with_its_line(prepare, lines, message):
    files = {"recipe.yaml": f"read: {{reader: table}}\n{lines}\n"}
    files["labels.csv"] = "image,x,y,w,h\na.jpg,1,1,9,9"
    with pytest.raises(UserError, match=message):
        prepare("recipe.yaml", "a.jpg", files=files)
