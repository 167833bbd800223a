"""The app of `anyface demo`."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from anyface_pl.apps import markup
from anyface_pl.core.boxes import compute_long_edges
from anyface_pl.core.errors import UserError
from anyface_pl.core.faces import Faces
from anyface_pl.core.image_io import decode_image
from anyface_pl.core.visualization import draw_faces, draw_faces_on_thumbnail
from anyface_pl.inference.prediction import Prediction
from anyface_pl.inference.predictor import Predictor
from anyface_pl.inference.writers import text_writers

if TYPE_CHECKING:
    from gradio import Blocks

_EXAMPLE_PATHS = sorted(Path(__file__).with_name("examples").glob("*.jpg"))
_MIN_THRESHOLD = 0.05
_MAX_THUMBNAIL_COUNT = 1000
_MIN_NUMBERED_FRACTION = 1 / 30
"""A face below this fraction of the image's long edge gets no caption, which would occlude it."""
_EXAMPLE_SCRIPT = """element.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (button) trigger("select", { index: Number(button.value) });
});"""


class DetectionApp:
    """Shows the faces in an upload as an annotated image and a table, with files to download."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._default_threshold = predictor.config.threshold or 0.0
        self._min_threshold = min(self._default_threshold, _MIN_THRESHOLD)

    def build_blocks(self) -> Blocks:
        """Build the Gradio components and register their event handlers."""
        import gradio as gr

        with gr.Blocks(title="anyface") as blocks:
            gr.Markdown("## Find faces\nThe photo stays on the machine that serves this page.")
            with gr.Row(elem_classes="drop-target"):
                with gr.Column(scale=1):
                    # gr.Image would decode the file itself, bypassing `decode_image`.
                    upload_button = gr.UploadButton(
                        "Drop a photo anywhere, or click to choose one", elem_classes="drop-zone"
                    )
                    example_buttons = gr.HTML(
                        _render_examples(), js_on_load=_EXAMPLE_SCRIPT, elem_id="examples"
                    )
                    threshold_slider = gr.Slider(
                        self._min_threshold,
                        1,
                        self._default_threshold,
                        step=0.01,
                        label="Threshold",
                        info="Faces with a lower confidence are left out.",
                    )
                with gr.Column(scale=2):
                    status = gr.HTML(
                        markup.render_message(self._describe_model()), elem_id="status"
                    )
                    preview = gr.Image(
                        show_label=False,
                        format="jpeg",
                        interactive=False,
                        visible=False,
                        buttons=["fullscreen"],  # The defaults include posting to Hugging Face.
                        elem_id="preview",
                    )
            with gr.Row():
                download_buttons = [
                    gr.DownloadButton(
                        f"Download {label}", interactive=False, size="md", min_width=90
                    )
                    for label in ("full-size image", "CSV", "JSON")
                ]
            face_table = gr.HTML(elem_id="faces")
            photo_path = gr.State()

            def show_results(path: str | None, threshold: Any) -> Iterator[dict[Any, Any]]:
                # A partially typed `threshold`, such as the "0" of 0.3, is out of range.
                is_number = isinstance(threshold, int | float)
                if path is None or not is_number or not self._min_threshold <= threshold <= 1:
                    yield gr.skip()
                    return
                disable_updates = {
                    button: gr.update(interactive=False) for button in download_buttons
                }
                progress_text = f"Finding faces in {Path(path).name}…"
                yield disable_updates | {status: markup.render_message(progress_text)}
                try:
                    source = markup.read_upload(path)
                    (prediction,) = self._predictor.with_config(threshold=threshold).stream(
                        [source]
                    )
                    faces, image = prediction.get_faces_or_raise(), source()
                except UserError as error:
                    message = markup.render_message(str(error), is_error=True)
                    yield {status: message, preview: gr.update(visible=False), face_table: ""}
                    return
                yield {
                    status: markup.render_message(_format_summary(prediction, threshold)),
                    preview: gr.update(value=_draw_preview(image, faces), visible=True),
                    face_table: _render_face_table(image, faces),
                }
                paths = self._write_downloads(prediction, image)
                yield {
                    button: gr.update(value=str(path), interactive=True)
                    for button, path in zip(download_buttons, paths, strict=True)
                }

            def get_example_path(event: gr.EventData) -> str:
                return str(_EXAMPLE_PATHS[event.index])

            upload_button.upload(str, upload_button, photo_path, trigger_mode="multiple")
            example_buttons.select(get_example_path, None, photo_path, trigger_mode="multiple")
            gr.on(
                [photo_path.change, threshold_slider.change],
                show_results,
                [photo_path, threshold_slider],
                [status, preview, face_table, *download_buttons],
                preprocess=False,  # The slider would raise on a value that is out of range.
                show_progress="hidden",
                trigger_mode="always_last",
            )
        return blocks

    def _describe_model(self) -> str:
        metadata = self._predictor.description
        lines = [f"{task}: {', '.join(names)}" for task, names in metadata.trained_tasks.items()]
        return "\n".join([f"The model {metadata.name} was trained for these outputs.", *lines])

    def _write_downloads(self, prediction: Prediction, image: np.ndarray) -> list[Path]:
        """Write the image, CSV and JSON formats of `anyface predict` under `GRADIO_TEMP_DIR`."""
        directory = Path(tempfile.mkdtemp(dir=os.environ["GRADIO_TEMP_DIR"]))
        stem = f"{Path(prediction.source.name).stem[:50]}_faces"
        paths = [directory / f"{stem}{suffix}" for suffix in (".jpg", ".csv", ".json")]
        Image.fromarray(draw_faces(image, prediction.faces)).save(paths[0], quality=92)
        with text_writers.open_csv_writer(paths[1], self._predictor.description) as write_csv:
            write_csv(prediction)
        with text_writers.open_jsonl_writer(paths[2]) as write_json:
            write_json(prediction)
        return paths


def _render_examples() -> str:
    buttons = ""
    for index, path in enumerate(_EXAMPLE_PATHS):
        thumbnail = markup.render_thumbnail(decode_image(path.read_bytes(), path, 0.25), path.stem)
        buttons += f'<button value="{index}">{thumbnail}</button>'
    return f'{markup.render_message("Or try an example:")}<div class="thumbnails">{buttons}</div>'


def _format_summary(prediction: Prediction, threshold: float) -> str:
    face_count = len(prediction.faces)
    return (
        f"{face_count:,} face{'' if face_count == 1 else 's'} in {prediction.source.name} "
        f"({prediction.width}x{prediction.height}) with a confidence of at least {threshold:g}."
    )


def _draw_preview(image: np.ndarray, faces: Faces) -> np.ndarray:
    """Caption each face with only its row index, to limit occlusion on a small screen."""
    caption_mask = compute_long_edges(faces.boxes) >= _MIN_NUMBERED_FRACTION * max(image.shape[:2])
    captions = [str(index) if has_caption else "" for index, has_caption in enumerate(caption_mask)]
    return draw_faces_on_thumbnail(image, faces, markup.PREVIEW_SIZE, captions=captions)


def _render_face_table(image: np.ndarray, faces: Faces) -> str:
    """Return a row for every face, numbered like the `face` column of the CSV file."""
    crops = faces[:_MAX_THUMBNAIL_COUNT].crops(markup.THUMBNAIL_SIZE, image)
    rows = []
    for index, face in enumerate(faces.to_dicts()):
        attribute_values = [face[name] for name in faces.attributes]
        rows.append(
            [
                index,
                crops[index] if index < len(crops) else None,
                f"{face['score']:.2f}",
                face["domain"],
                *(
                    f"{value:.1f}" if isinstance(value, float) else value
                    for value in attribute_values
                ),
                ", ".join(f"{coordinate:.0f}" for coordinate in face["box"]),
            ]
        )
    attribute_titles = [name.capitalize() for name in faces.attributes]
    header = ["#", "Face", "Confidence", "Domain", *attribute_titles, "Box (x1, y1, x2, y2)"]
    return markup.render_table(header, rows)
