from pathlib import Path
from urllib.parse import urlsplit

import pytest

from anyface_pl.apps.gallery_app import GalleryApp
from anyface_pl.apps.server import launch_app
from anyface_pl.identity.identifier import Identifier
from tests.browser import drop_files
from tests.identity.fake_models import make_image, make_patch, write_image

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The embedder's calibration")]

MARKUP_NAME = "<img src=x onerror=\"document.title='ran'\"> **Ada** ${1+1} {{value}} `"


def test_enroll_identify_rename_and_erase(page, identifier):
    from playwright.sync_api import expect

    options = {"gate": "detector", "embedder": identifier.embedder, "false_accept_rate": 0.001}
    app = GalleryApp(Identifier(model=identifier.detector, **options))
    status, people, matches = (page.locator(f"#{name}") for name in ("status", "people", "matches"))

    def enroll_photos(name, *paths):
        page.get_by_label("Name").fill(name)
        for photo_count, path in enumerate(paths, start=1):
            drop_files(page.locator("#enrollment button.drop-zone"), path)
            expect(page.locator("#pending img")).to_have_count(photo_count)
        page.get_by_role("button", name="Enroll", exact=True).click()

    def click_and_confirm(label, prompt_text=None):
        page.once("dialog", lambda dialog: dialog.accept(prompt_text))
        people.get_by_role("button", name=label, exact=True).first.click()

    with launch_app(app.build_blocks) as url:
        page.goto(f"{url}?key={app.access_key}")
        expect(people).to_contain_text("People: 0")
        paths = [write_image(Path(f"{i}.png"), make_patch(1, photo_index=i)) for i in range(2)]
        enroll_photos(MARKUP_NAME, *paths)
        expect(status).to_have_text(f"New photos of {MARKUP_NAME}: 2.")
        expect(people.locator(".name")).to_have_text(MARKUP_NAME)
        expect(people.locator("img")).to_have_count(2)
        expect(page.get_by_label("Name")).to_have_value("")
        expect(page.locator("#notice")).to_contain_text("threshold is extrapolated")

        enroll_photos("Toon", write_image(Path("toon.png"), make_patch(2, domain="cartoon")))
        expect(status).to_contain_text("toon.png: not a real face (cartoon).")
        page.get_by_role("button", name="Clear photos").click()
        expect(page.locator("#pending img")).to_have_count(0)

        query_zone = page.locator("#query button.drop-zone")
        drop_files(query_zone, Path("toon.png"))
        expect(matches).to_contain_text("not a real face")
        drop_files(query_zone, write_image(Path("both.png"), make_patch(2), make_patch(1)))
        expect(matches.locator("td:nth-child(2)")).to_have_text([MARKUP_NAME, "unknown"])
        assert page.title() == "anyface gallery"

        click_and_confirm("Rename", "山田")
        expect(matches.locator("td:nth-child(2)")).to_have_text(["山田", "unknown"])
        click_and_confirm("Erase this photo")
        expect(people.locator("img")).to_have_count(1)
        assert identifier.gallery.count_photos() == {"山田": 1}
        click_and_confirm("Erase")
        expect(people).to_contain_text("People: 0")
        expect(matches.locator("td:nth-child(2)")).to_have_text(["unknown", "unknown"])
    assert identifier.gallery.count_photos() == {}


def test_access_key_of_previous_server_is_rejected_with_message(page, identifier):
    from playwright.sync_api import expect

    identifier.enrol("Ada", make_image(make_patch(1)))
    app = GalleryApp(identifier)
    with launch_app(app.build_blocks) as url:
        page.goto(f"{url}?key={app.access_key}")
        expect(page.locator("#people")).to_contain_text("Ada")
    with launch_app(GalleryApp(identifier).build_blocks, urlsplit(url).port):
        expect(page.locator("#disconnected")).to_contain_text("The server was restarted")
        page.once("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Erase", exact=True).dispatch_event("click")
        expect(page.locator("#notice")).to_contain_text("no valid access key")
        page.reload()
        expect(page.locator("#notice")).to_contain_text("no valid access key")
        expect(page.locator("body")).not_to_contain_text("Ada")
    assert identifier.gallery.count_photos() == {"Ada": 1}
