"""`anyface gallery`."""

from typing import Annotated

from typer import Argument, Option, Typer

from anyface_pl.cli import identity_options, options

command = Typer(
    help="Enroll, list, rename and erase the people who can be identified.", no_args_is_help=True
)

Name = Annotated[str, Argument(metavar="NAME", help="The person's name.")]


@command.command("add")
def add_person(
    name: Name,
    photo_paths: Annotated[
        list[str], Argument(metavar="PHOTO...", help="Photos of that person, or directories.")
    ],
    gallery_path: identity_options.Gallery = None,
    embedder: identity_options.Embedder = None,
    gate: identity_options.Gate = None,
    model: options.Model = None,
    threshold: options.Threshold = None,
    size: options.Size = None,
    device: options.Device = "auto",
    trust: options.Trust = None,
) -> None:
    """Enroll a person, with their consent. If any photo is rejected, none is added."""
    from anyface_pl.identity.gallery import normalize_name
    from anyface_pl.identity.identifier import Identifier
    from anyface_pl.inference.file_discovery import find_files

    name, files = normalize_name(name), find_files(photo_paths, include_videos=False)
    identifier = Identifier(
        gallery_path,
        model=model,
        gate=gate,
        embedder=embedder,
        trust=trust or (),
        device=device,
        threshold=threshold,
        size=size,
    )
    added_count = identifier.enrol(name, *files)
    duplicate_note = (
        f" Already enrolled: {len(files) - added_count}." if added_count < len(files) else ""
    )
    print(
        f"New photos of {name}: {added_count}.{duplicate_note}\nGallery: {identifier.gallery.path}"
    )


@command.command("list")
def list_people(gallery_path: identity_options.Gallery = None) -> None:
    """Print each person's number of photos and name."""
    from anyface_pl.identity.gallery import Gallery

    gallery = Gallery(gallery_path)
    lines = [f"{photo_count:>4}  {name}" for name, photo_count in gallery.count_photos().items()]
    print("\n".join(lines) or f"Nobody is enrolled in {gallery.path}.")


@command.command("remove")
def remove_person(name: Name, gallery_path: identity_options.Gallery = None) -> None:
    """Erase a person's name, crops and embeddings from the file."""
    from anyface_pl.identity.gallery import Gallery

    print(f"Erased {name}. Photos: {Gallery(gallery_path).remove(name)}.")


@command.command("rename")
def rename_person(
    name: Name,
    new_name: Annotated[str, Argument(metavar="NEW_NAME", help="A name that is not enrolled.")],
    gallery_path: identity_options.Gallery = None,
) -> None:
    """Change a person's name."""
    from anyface_pl.identity.gallery import Gallery

    Gallery(gallery_path).rename(name, new_name)
    print(f"Renamed {name} to {new_name}.")


@command.command("reembed")
def reembed_gallery(
    embedder: Annotated[
        str, Option("--embedder", metavar="MODEL", help=identity_options.EMBEDDER_HELP)
    ],
    gallery_path: identity_options.Gallery = None,
    device: options.Device = "auto",
    trust: options.Trust = None,
) -> None:
    """Convert the gallery to another embedder, from its stored crops."""
    from anyface_pl.identity.embedder import load_embedder
    from anyface_pl.identity.gallery import Gallery

    new_embedder = load_embedder(embedder, trust=trust or (), device=device)
    face_count = Gallery(gallery_path).reembed(new_embedder)
    print(f"Faces embedded with {new_embedder.location}: {face_count}.")


@command.command("serve")
def serve_gallery(
    gallery_path: identity_options.Gallery = None,
    port: identity_options.Port = None,
    embedder: identity_options.Embedder = None,
    gate: identity_options.Gate = None,
    model: options.Model = None,
    false_accept_rate: identity_options.FalseAcceptRate = 0.01,
    similarity: identity_options.Similarity = None,
    device: options.Device = "auto",
    trust: options.Trust = None,
) -> None:
    """Browse, enroll, erase and identify on a localhost page that requires an access key."""
    from anyface_pl.apps.gallery_app import GalleryApp
    from anyface_pl.apps.server import serve_app
    from anyface_pl.identity.identifier import Identifier

    identity_options.install_warning_printer()
    identifier = Identifier(
        gallery_path,
        model=model,
        gate=gate,
        embedder=embedder,
        false_accept_rate=false_accept_rate,
        similarity=similarity,
        trust=trust or (),
        device=device,
    )
    app = GalleryApp(identifier)
    serve_app(app.build_blocks, port, query=f"?key={app.access_key}")
