"""`write_layout`, which depends on the private `Workspace._to_model` of wandb-workspaces."""

import json

import pytest

from anyface_pl.core.errors import UserError

pytest.importorskip("wandb_workspaces")

from anyface_pl.report.dashboard import panels, workspaces, write_layout


@pytest.fixture
def workspace():
    section = workspaces.Section(name="Losses", panels=[panels.LinePlot(y=["loss/box"])])
    return workspaces.Workspace(entity="", project="anyface", sections=[section])


def test_layout_is_serialized_with_wandb_keys_and_replaces_previous_layout(workspace, tmp_path):
    path = tmp_path / "layout.json"
    for _ in range(2):
        write_layout(workspace, path)
    sections = json.loads(path.read_text())["section"]["panelBankConfig"]["sections"]
    (section,) = (section for section in sections if section["name"] == "Losses")
    assert [panel["config"]["metrics"] for panel in section["panels"]] == [["loss/box"]]


def test_file_that_is_not_a_layout_is_not_overwritten(workspace, tmp_path):
    path = tmp_path / "config.json"
    path.write_text("{}")
    with pytest.raises(UserError, match="is not a dashboard layout"):
        write_layout(workspace, path)
    assert path.read_text() == "{}"
