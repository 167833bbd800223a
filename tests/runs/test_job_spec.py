from hypothesis import given
from hypothesis import strategies as st

from anyface_pl.runs.job_spec import make_directory_name, resolve_job_directory


@given(st.lists(st.dictionaries(st.text(), st.text(max_size=150)), min_size=2, max_size=2))
def test_directory_names_are_short_safe_and_distinct(override_pair):
    names = [make_directory_name(overrides) for overrides in override_pair]
    assert all(0 < len(name) < 120 and "/" not in name and name.isascii() for name in names)
    assert (names[0] == names[1]) == (override_pair[0] == override_pair[1])


def test_job_directory_is_unchanged_when_more_keys_are_swept(tmp_path):
    overrides = {"seed": "0", "optim.lr": "0.1", "data.mix": "a:2+b:1"}
    directory = resolve_job_directory(tmp_path, overrides, ["seed"])
    assert directory.name.startswith("seed=0,")
    directory.mkdir()
    assert resolve_job_directory(tmp_path, overrides, ["seed", "optim.lr"]) == directory
    assert resolve_job_directory(tmp_path, overrides | {"optim.lr": "1"}, ["seed"]) != directory
