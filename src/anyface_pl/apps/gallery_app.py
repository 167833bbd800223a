"""The app of `anyface gallery serve`."""

import secrets
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from anyface_pl.apps import markup
from anyface_pl.core.errors import UserError
from anyface_pl.core.identity_names import RESERVED_NAMES
from anyface_pl.core.image_io import decode_image, resize_square
from anyface_pl.core.visualization import draw_faces_on_thumbnail
from anyface_pl.identity.gallery import normalize_name
from anyface_pl.identity.identifier import Identifier

if TYPE_CHECKING:
    from gradio import Blocks

_MAX_LISTED_PEOPLE, _MAX_LISTED_PHOTOS = 40, 12
_PEOPLE_SCRIPT_PATH = Path(__file__).with_name("static") / "people.js"
_INVALID_KEY_MESSAGE = (
    "This address has no valid access key. Open the whole address that `anyface gallery serve` "
    "printed; it changes at each start."
)


class GalleryApp:
    """Enrolls, lists, renames, erases and identifies people.

    Attributes:
        access_key: Required by every action, because any local user can connect to the port.
    """

    def __init__(self, identifier: Identifier) -> None:
        self._identifier, self._gallery = identifier, identifier.gallery
        self.access_key = secrets.token_urlsafe(16)

    def build_blocks(self) -> Blocks:
        """Build the Gradio components and register their event handlers."""
        import gradio as gr

        with gr.Blocks(title="anyface gallery") as blocks:
            gr.Markdown(
                "## Gallery\nEnroll only people who have agreed to it. This is not a liveness "
                "check: a photo of a photo passes."
            )
            notice = gr.HTML(elem_id="notice")
            with gr.Row():
                with gr.Column(elem_classes="drop-target", elem_id="query"):
                    # gr.Image would decode the file itself, bypassing `decode_image`.
                    query_button = gr.UploadButton(
                        "Identify: drop a photo, or click to choose one", elem_classes="drop-zone"
                    )
                    preview = gr.Image(
                        show_label=False,
                        format="jpeg",
                        interactive=False,
                        visible=False,
                        buttons=[],
                    )
                    match_table = gr.HTML(elem_id="matches")
                with gr.Column(elem_classes="drop-target", elem_id="enrollment"):
                    photos_button = gr.UploadButton(
                        "Enroll: drop photos of one person, or click to choose them",
                        file_count="multiple",
                        elem_classes="drop-zone",
                    )
                    pending_photos = gr.HTML(elem_id="pending")
                    name_box = gr.Textbox(label="Name", max_lines=1)
                    with gr.Row():
                        enroll_button = gr.Button("Enroll", variant="primary", min_width=100)
                        clear_button = gr.Button("Clear photos", min_width=100)
                    status = gr.HTML(elem_id="status")
                    search_box = gr.Textbox(label="Search", max_lines=1)
                    people_script = _PEOPLE_SCRIPT_PATH.read_text("utf-8")
                    people_list = gr.HTML(elem_id="people", js_on_load=people_script)
            query_path, pending_paths = gr.State(), gr.State([])

            def bind_events(
                events: list[Any], action: Any, inputs: list[Any], trigger_mode: str
            ) -> Any:
                """Register `action(event, *inputs)` to run only if the access key is valid."""

                def handle_event(
                    request: gr.Request, event: gr.EventData, *input_values: Any
                ) -> Any:
                    access_key = dict(request.query_params).get("key", "")
                    if not secrets.compare_digest(access_key.encode(), self.access_key.encode()):
                        return {notice: markup.render_message(_INVALID_KEY_MESSAGE, is_error=True)}
                    try:
                        return action(event, *input_values)
                    except UserError as error:
                        return {status: markup.render_message(str(error), is_error=True)}

                outputs = [
                    notice,
                    preview,
                    match_table,
                    pending_photos,
                    name_box,
                    status,
                    people_list,
                ]
                return gr.on(
                    events,
                    handle_event,
                    inputs,
                    [*outputs, query_path, pending_paths],
                    show_progress="minimal",
                    show_progress_on=[status],
                    trigger_mode=trigger_mode,
                    concurrency_id="gallery",
                )

            def show_matches(event: Any, path: str | None) -> dict[Any, Any]:
                image, table = self._identify_photo(path)
                preview_update = gr.update(value=image, visible=image is not None)
                return {query_path: path, preview: preview_update, match_table: table}

            def show_people(event: Any, search_text: str) -> dict[Any, Any]:
                return {
                    people_list: self._render_people(search_text),
                    notice: self._render_notice(),
                }

            def refresh_page(message: str, search_text: str, path: str | None) -> dict[Any, Any]:
                updates = show_people(None, search_text) | show_matches(None, path)
                return updates | {status: markup.render_message(message)}

            def set_pending_photos(paths: list[str]) -> dict[Any, Any]:
                return {
                    pending_paths: paths,
                    pending_photos: _render_pending_photos(paths),
                    status: "",
                }

            def add_pending_photos(
                event: Any, paths: list[str], new_paths: list[str]
            ) -> dict[Any, Any]:
                return set_pending_photos(list(dict.fromkeys([*paths, *map(str, new_paths)])))

            def handle_enroll(
                event: Any, name: str, paths: list[str], *view_state: Any
            ) -> dict[Any, Any]:
                added_count = self._identifier.enrol(name or "", *map(markup.read_upload, paths))
                message = f"New photos of {normalize_name(name)}: {added_count}."
                return set_pending_photos([]) | {name_box: ""} | refresh_page(message, *view_state)

            def handle_erase(event: Any, *view_state: Any) -> dict[Any, Any]:
                digest = getattr(event, "digest", None)
                self._gallery.remove(event.name, digest)
                message = f"Erased {'a photo of ' if digest else ''}{event.name}."
                return refresh_page(message, *view_state)

            def handle_rename(event: Any, *view_state: Any) -> dict[Any, Any]:
                self._gallery.rename(event.name, event.newName)
                return refresh_page(f"Renamed {event.name} to {event.newName}.", *view_state)

            view_state = [search_box, query_path]
            bind_events([blocks.load, search_box.change], show_people, [search_box], "always_last")
            bind_events([query_button.upload], show_matches, [query_button], "multiple")
            bind_events(
                [photos_button.upload],
                add_pending_photos,
                [pending_paths, photos_button],
                "multiple",
            )
            bind_events([clear_button.click], lambda event: set_pending_photos([]), [], "once")
            enroll_events = [enroll_button.click, name_box.submit]
            bind_events(
                enroll_events, handle_enroll, [name_box, pending_paths, *view_state], "once"
            )
            bind_events([people_list.delete], handle_erase, view_state, "multiple")
            bind_events([people_list.edit], handle_rename, view_state, "multiple")
        return blocks

    def _identify_photo(self, path: str | None) -> tuple[np.ndarray | None, str]:
        """Return the annotated image and a table of its faces, with matched names first."""
        if path is None:
            return None, ""
        try:
            source = markup.read_upload(path)
            faces, image = self._identifier.identify(source), source()
        except UserError as error:
            return None, markup.render_message(str(error), is_error=True)
        is_unmatched = [name in RESERVED_NAMES for name in faces.attributes["name"]]
        faces = faces[np.argsort(is_unmatched, kind="stable")]
        crops = faces.crops(markup.THUMBNAIL_SIZE, image)
        rows = [
            [
                crop,
                face["name"],
                None if face["similarity"] is None else f"{face['similarity']:.2f}",
            ]
            for crop, face in zip(crops, faces.to_dicts(), strict=True)
        ]
        summary = f"Faces in {source.name}: {len(faces)}. Named: {is_unmatched.count(False)}."
        table = markup.render_table(["Face", "Name", "Similarity"], rows)
        preview = draw_faces_on_thumbnail(image, faces, markup.PREVIEW_SIZE)
        return preview, markup.render_message(summary) + table

    def _render_notice(self) -> str:
        try:
            warning = self._identifier.get_threshold_warning()
        except UserError as error:
            warning = str(error)
        return markup.render_message(warning or "", is_error=True)

    def _render_people(self, search_text: str) -> str:
        photo_counts = self._gallery.count_photos()
        search_text = (search_text or "").strip().casefold()
        names = [name for name in photo_counts if search_text in name.casefold()]
        names.sort(key=lambda name: name.casefold() != search_text)
        sections = [
            self._render_person(name, photo_counts[name], show_all=name.casefold() == search_text)
            for name in names[:_MAX_LISTED_PEOPLE]
        ]
        summary = f"People: {len(photo_counts):,}."
        if len(sections) < len(photo_counts):
            summary += f" Shown: {len(sections)}."
        return markup.render_message(summary) + "".join(sections)

    def _render_person(self, name: str, photo_count: int, *, show_all: bool) -> str:
        photos = self._gallery.read_photos(name, -1 if show_all else _MAX_LISTED_PHOTOS)
        thumbnails = []
        for digest, png_bytes in photos:
            crop = resize_square(decode_image(png_bytes, name), markup.THUMBNAIL_SIZE)
            button = (
                f'<button data-digest="{digest}" aria-label="Erase this photo">&times;</button>'
            )
            thumbnails.append(f"<div>{markup.render_thumbnail(crop)}{button}</div>")
        hint = "Search for the full name to see every photo." if len(photos) < photo_count else ""
        return (
            f'<section class="person"><header><span class="name">{markup.escape_text(name)}</span>'
            f'<span class="count">{photo_count} photo{"" if photo_count == 1 else "s"}</span>'
            '<button data-action="rename">Rename</button><button>Erase</button></header>'
            f'<div class="thumbnails">{"".join(thumbnails)}</div>{markup.render_message(hint)}'
            "</section>"
        )


def _render_pending_photos(paths: list[str]) -> str:
    """Return a thumbnail for each of `paths`, or raise `UserError` for an unreadable file."""
    thumbnails = []
    for source in map(markup.read_upload, paths):
        image, _, _ = source.read(lambda *size: markup.THUMBNAIL_SIZE / min(size))
        thumbnails.append(markup.render_thumbnail(image, source.name))
    return f'<div class="thumbnails">{"".join(thumbnails)}</div>' if thumbnails else ""
