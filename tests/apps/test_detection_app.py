import csv
import json
from pathlib import Path

import pytest
from PIL import Image

from anyface_pl.apps.detection_app import DetectionApp
from anyface_pl.apps.server import launch_app
from tests.browser import drop_files
from tests.core.test_image_io import RAW_LAYOUTS, encode_image
from tests.inference.fake_detector import draw_patch_image, make_patch_predictor

pytestmark = pytest.mark.slow


def download_file(page, label):
    with page.expect_download() as download:
        page.get_by_role("button", name=f"Download {label}", exact=True).click()
    path = Path(download.value.suggested_filename)
    download.value.save_as(path)
    return path


def test_drop_images_change_threshold_and_download_results(page):
    from playwright.sync_api import expect

    boxes, colors = [[20, 20, 120, 140], [200, 20, 300, 140]], [(250, 0, 0), (0, 180, 0)]
    rotated_image = Image.fromarray(RAW_LAYOUTS[6](draw_patch_image(320, 240, boxes, colors)))
    Path("Алия 1.heic").write_bytes(encode_image(rotated_image, "HEIC", 6))
    crowd_boxes = [[x, y, x + 80, y + 80] for x in range(0, 2000, 200) for y in range(0, 1200, 200)]
    Image.fromarray(draw_patch_image(2000, 1200, crowd_boxes)).save("crowd.png")
    Path("notes.jpg").write_text("not a photo")

    with launch_app(DetectionApp(make_patch_predictor()).build_blocks) as url:
        page.goto(url)
        status, rows = page.locator("#status"), page.locator("#faces tbody tr")
        drop_files(page.locator("button.drop-zone"), Path("Алия 1.heic"))
        expect(status).to_contain_text("2 faces in Алия 1.heic (320x240)")
        expect(rows.first).to_contain_text("31.5female")
        expect(rows.last).to_contain_text("animal")
        assert rows.first.locator("img").bounding_box()["width"] == 64
        expect(page.get_by_label("Share")).to_have_count(0)

        threshold_box = page.get_by_label("number input for Threshold")
        threshold_box.clear()
        threshold_box.press_sequentially("0.9", delay=300)
        expect(status).to_contain_text("1 face in Алия 1.heic")
        expect(rows).to_have_count(1)
        expect(page.locator(".toast-body")).to_have_count(0)

        drop_files(page.locator("#preview"), Path("crowd.png"))
        expect(rows).to_have_count(60)
        image_path = download_file(page, "full-size image")
        assert (image_path.name, Image.open(image_path).size) == ("crowd_faces.jpg", (2000, 1200))
        assert len(json.loads(download_file(page, "JSON").read_text())["faces"]) == 60
        csv_rows = list(
            csv.DictReader(download_file(page, "CSV").read_text("utf-8-sig").splitlines())
        )
        assert [row["source"] for row in csv_rows] == ["crowd.png"] * 60

        drop_files(page.locator("button.drop-zone"), Path("notes.jpg"))
        expect(status).to_contain_text("notes.jpg is not a JPEG")
        expect(rows).to_have_count(0)
        expect(page.get_by_role("button", name="CSV")).to_be_disabled()

        page.get_by_role("button", name="photographer").click()
        expect(status).to_contain_text("0 faces in photographer.jpg")
    expect(page.locator("#disconnected")).to_contain_text("The server has stopped")
