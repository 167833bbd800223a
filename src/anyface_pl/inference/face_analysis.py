"""The second stage: running a model's analyser on a crop of each detected face."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import batched, chain

import numpy as np

from anyface_pl.core.alignment import compute_box_transforms, warp_crop
from anyface_pl.core.faces import Faces
from anyface_pl.core.model_metadata import ModelMetadata
from anyface_pl.inference.backends.base import NamedArrays, concatenate_outputs, select_rows
from anyface_pl.inference.postprocessing import Postprocessor
from anyface_pl.inference.preprocessing import PreprocessedImage


def iter_face_crops(
    preprocessed: PreprocessedImage, boxes: np.ndarray, crop_size: int
) -> Iterator[np.ndarray]:
    """Yield a (crop_size, crop_size, 3) crop for each of (N, 4) boxes in original pixels."""
    original_size = (preprocessed.height, preprocessed.width)
    scale_y, scale_x = np.divide(original_size, preprocessed.image.shape[:2])
    for affine_matrix in compute_box_transforms(boxes, crop_size) * (scale_x, scale_y, 1):
        yield warp_crop(preprocessed.image, affine_matrix, crop_size)


class FaceAnalysisStage:
    """Replaces the domain, landmarks and attributes of faces, but not their boxes and scores.

    Args:
        analyse_crops: the backend's method of that name.
        metadata: the model's metadata.
        batch_pixels: the maximum number of crop pixels in one call of `analyse_crops`.
    """

    def __init__(
        self,
        analyse_crops: Callable[[np.ndarray], NamedArrays],
        metadata: ModelMetadata,
        batch_pixels: int,
    ) -> None:
        assert metadata.analyser_size
        self._analyse_crops = analyse_crops
        self._crop_size = metadata.analyser_size
        self._batch_size = max(batch_pixels // self._crop_size**2, 1)
        self._postprocessor = Postprocessor(metadata, flip=False)

    def __call__(
        self,
        images: Sequence[PreprocessedImage],
        detections: Sequence[Faces],
        selections: Sequence[np.ndarray | None],
    ) -> list[Faces]:
        """Analyse the faces of several images, whose crops share batches.

        Args:
            images: the images.
            detections: the faces of each image.
            selections: for each image, the indices of the faces to analyse, or None for all.

        Returns:
            The faces of each image, in their original order.
        """
        selected_detections = [
            faces if indices is None else faces[indices]
            for faces, indices in zip(detections, selections, strict=True)
        ]
        crops = chain.from_iterable(
            iter_face_crops(image, faces.boxes, self._crop_size)
            for image, faces in zip(images, selected_detections, strict=True)
        )
        batches = batched(crops, self._batch_size)  # noqa: B911
        chunks = [self._analyse_crops(np.stack(batch)) for batch in batches]
        outputs = concatenate_outputs(chunks) if chunks else {}

        analysed_detections = []
        first_row = 0
        for faces, selected_faces, indices in zip(
            detections, selected_detections, selections, strict=True
        ):
            rows = slice(first_row, first_row + len(selected_faces))
            first_row = rows.stop
            analysed_faces = self._decode_outputs(selected_faces, select_rows(outputs, rows))
            if indices is not None and len(faces):
                unselected_indices = np.setdiff1d(np.arange(len(faces)), indices)
                original_order = np.argsort(np.concatenate([indices, unselected_indices]))
                analysed_faces = Faces.concatenate([analysed_faces, faces[unselected_indices]])
                analysed_faces = analysed_faces[original_order]
            analysed_detections.append(analysed_faces)
        return analysed_detections

    def _decode_outputs(self, faces: Faces, outputs: NamedArrays) -> Faces:
        if not len(faces):
            return self._postprocessor.empty_faces
        if "landmarks" in outputs:
            to_crop = compute_box_transforms(faces.boxes, self._crop_size)[:, None]
            outputs["landmarks"] = (outputs["landmarks"] - to_crop[..., 2]) / to_crop[..., :1, 0]
        analysed_faces = self._postprocessor.decode_outputs(outputs | {"boxes": faces.boxes})
        return replace(analysed_faces, scores=faces.scores)
