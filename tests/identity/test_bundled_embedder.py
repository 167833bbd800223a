from pathlib import Path

from PIL import Image, ImageOps

from anyface_pl import apps
from anyface_pl.identity.identifier import Identifier

EXAMPLE_DIRECTORY = Path(apps.__file__).with_name("examples")


def test_default_embedder_identifies_without_download(monkeypatch):
    monkeypatch.delattr("anyface_pl.inference.model_paths._download_model")
    astronaut_path = EXAMPLE_DIRECTORY / "astronaut.jpg"
    Identifier(gate="detector").enrol("Eileen", astronaut_path)

    identifier = Identifier(gate="detector")
    assert identifier.gallery.read_embedder_location() == "anyface_embedder"
    with Image.open(astronaut_path) as image:
        mirrored_image = ImageOps.mirror(image.rotate(10))
    assert identifier.identify(mirrored_image).attributes["name"][0] == "Eileen"
    impostor_faces = identifier.identify(EXAMPLE_DIRECTORY / "photographer.jpg")
    assert "Eileen" not in impostor_faces.attributes["name"]
