import io
import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from anyface_pl import UserError
from anyface_pl.core import image_io

ORIENTED_IMAGE = np.kron(
    [[[250, 0, 0], [0, 250, 0], [0, 0, 250]], [[250, 250, 0], [0, 0, 0], [250, 250, 250]]],
    np.ones((32, 32, 1)),
).astype(np.uint8)
# The pixel layout that a camera stores with each orientation value, from the EXIF standard.
RAW_LAYOUTS = {
    1: lambda image: image,
    2: lambda image: image[:, ::-1],
    3: lambda image: image[::-1, ::-1],
    4: lambda image: image[::-1],
    5: lambda image: image.swapaxes(0, 1),
    6: lambda image: image.swapaxes(0, 1)[::-1],
    7: lambda image: image.swapaxes(0, 1)[::-1, ::-1],
    8: lambda image: image.swapaxes(0, 1)[:, ::-1],
}


def encode_image(image, image_format, orientation=None, **options):
    if orientation is not None:
        exif = Image.Exif()
        exif[0x0112] = orientation
        options["exif"] = exif.tobytes()
    image_bytes = io.BytesIO()
    if image_format == "HEIC":
        pillow_heif.from_pillow(image).save(image_bytes, quality=95, **options)
    else:
        image.save(image_bytes, image_format, **options)
    return image_bytes.getvalue()


def assert_image_close(actual, expected=ORIENTED_IMAGE):
    assert (actual.shape, actual.dtype) == (expected.shape, np.uint8)
    assert actual.flags.c_contiguous
    assert np.abs(actual.astype(int) - expected).mean() < 8


@pytest.mark.parametrize("orientation", RAW_LAYOUTS)
@pytest.mark.parametrize(
    ("image_format", "mode", "options"),
    [
        ("JPEG", "RGB", {}),
        ("JPEG", "CMYK", {}),
        ("PNG", "RGB", {}),
        ("WEBP", "RGB", {}),
        ("TIFF", "RGB", {}),
        ("TIFF", "RGBA", {}),
        ("TIFF", "RGB", {"compression": "tiff_lzw"}),
        ("HEIC", "RGB", {}),
        ("AVIF", "RGB", {"speed": 10, "subsampling": "4:4:4"}),
    ],
)
def test_exif_orientation_is_applied(image_format, mode, options, orientation):
    raw_image = Image.fromarray(RAW_LAYOUTS[orientation](ORIENTED_IMAGE)).convert(mode)
    image_bytes = encode_image(raw_image, image_format, orientation, **options)
    assert image_io.read_image_size(image_bytes, "a") == (96, 64)
    assert_image_close(image_io.decode_image(image_bytes, "a"))
    assert_image_close(image_io.decode_image(image_bytes, "a", 0.5), ORIENTED_IMAGE[::2, ::2])
    if image_format != "HEIC":
        assert image_io.read_orientation(image_bytes, "a") == orientation
        assert_image_close(
            image_io.convert_in_memory_image(Image.open(io.BytesIO(image_bytes)), "a")
        )


@pytest.mark.parametrize("orientation", [0, 9])
def test_invalid_orientation_is_ignored(orientation):
    assert_image_close(
        image_io.decode_image(
            encode_image(Image.fromarray(ORIENTED_IMAGE), "JPEG", orientation), "a"
        )
    )


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
def test_corrupt_exif_is_ignored(image_format):
    image_bytes = encode_image(
        Image.fromarray(ORIENTED_IMAGE), image_format, exif=b"Exif\0\0not a TIFF header"
    )
    assert image_io.read_image_size(image_bytes, "a") == (96, 64)
    assert_image_close(image_io.decode_image(image_bytes, "a"))


@pytest.mark.parametrize(
    ("image_format", "mode"),
    [
        *[("JPEG", "L"), ("PNG", "L"), ("PNG", "LA"), ("PNG", "P"), ("PNG", "RGBA"), ("PNG", "1")],
        *[("WEBP", "RGBA"), ("TIFF", "CMYK"), ("BMP", "RGB"), ("PPM", "L"), ("HEIC", "RGBA")],
    ],
)
def test_every_mode_is_converted_to_rgb(image_format, mode):
    image = Image.fromarray(ORIENTED_IMAGE).convert(mode)
    assert_image_close(
        image_io.decode_image(encode_image(image, image_format), "a"),
        np.array(image.convert("RGB")),
    )


def test_transparency_is_composited_on_white():
    image_bytes = encode_image(Image.new("RGBA", (4, 4), (9, 9, 9, 0)), "PNG")
    assert (image_io.decode_image(image_bytes, "a") == 255).all()


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_16_bit_gray_is_scaled_not_clipped(image_format):
    ramp = np.tile(np.arange(256), (8, 1))
    low_contrast, thermal = (60 + ramp // 2) * 257, 7000 + ramp * 2
    for levels, expected in ((low_contrast, 60 + ramp // 2), (thermal, ramp)):
        image_bytes = encode_image(Image.fromarray(levels.astype(np.uint16)), image_format)
        assert_image_close(image_io.decode_image(image_bytes, "a"), np.dstack([expected] * 3))


def test_16_bit_color_is_converted_to_8_bits():
    for suffix in (".png", ".tiff"):
        image_bytes = cv2.imencode(suffix, ORIENTED_IMAGE[..., ::-1].astype(np.uint16) * 257)[
            1
        ].tobytes()
        assert_image_close(image_io.decode_image(image_bytes, "a"))


def test_10_bit_heic_is_converted_to_8_bits():
    image_bytes, samples = io.BytesIO(), ORIENTED_IMAGE.astype(np.uint16) * 257
    pillow_heif.from_bytes("RGB;16", (96, 64), samples.tobytes()).save(image_bytes, quality=95)
    assert_image_close(image_io.decode_image(image_bytes.getvalue(), "a"))


@given(
    width=st.integers(1, 70),
    height=st.integers(1, 70),
    image_format=st.sampled_from(["JPEG", "PNG"]),
    orientation=st.sampled_from([1, 6]),
    scale=st.sampled_from([2, 1, 0.51, 0.5, 0.2, 0.01]),
)
def test_reduced_decoding_returns_at_least_the_scaled_size(
    width, height, image_format, orientation, scale
):
    image_bytes = encode_image(Image.new("RGB", (width, height)), image_format, orientation)
    size, factor = (
        np.array(image_io.read_image_size(image_bytes, "a")),
        image_io.get_reduction_factor(scale),
    )
    decoded_size = np.array(image_io.decode_image(image_bytes, "a", scale).shape[1::-1])
    assert decoded_size.tolist() == np.ceil(size / factor).tolist()
    assert (decoded_size >= size * min(scale, 1)).all()


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("edge_length", [11_000, 60_000])
def test_oversize_image_is_rejected_from_its_header(edge_length):
    image_bytes = bytearray(encode_image(Image.new("L", (1, 1)), "PNG"))
    image_bytes[16:24] = struct.pack(">II", edge_length, edge_length)
    image_bytes[29:33] = struct.pack(">I", zlib.crc32(image_bytes[12:29]))
    for read_image in (image_io.read_image_size, image_io.decode_image):
        with pytest.raises(UserError, match=r"big\.png has more than 120,000,000 pixels"):
            read_image(bytes(image_bytes), "big.png")


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIC"])
@pytest.mark.parametrize("fraction", [0, 0.02, 0.6])
def test_truncated_file_error_names_the_file(image_format, fraction):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    image_bytes = encode_image(Image.fromarray(noise), image_format)
    with pytest.raises(UserError, match=r"^truncated\.img "):
        image_io.decode_image(image_bytes[: int(len(image_bytes) * fraction)], "truncated.img")


def test_trailing_bytes_after_jpeg_are_ignored():
    assert_image_close(
        image_io.decode_image(
            encode_image(Image.fromarray(ORIENTED_IMAGE), "JPEG") + b"motion photo", "a"
        )
    )


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("missing_byte_count", [1, 2])
def test_jpeg_without_end_marker_decodes_like_complete_file(mode, progressive, missing_byte_count):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    image_bytes = encode_image(
        Image.fromarray(noise).convert(mode), "JPEG", 6, progressive=progressive
    )
    actual = image_io.decode_image(image_bytes[:-missing_byte_count], "a")
    np.testing.assert_array_equal(actual, image_io.decode_image(image_bytes, "a"))
    with pytest.raises(UserError, match="corrupt"):
        image_io.decode_image(image_bytes[:-40], "a")


@pytest.mark.parametrize(
    ("suffix", "image_format"),
    [(".jfif", "JPEG"), (".mpo", "MPO"), (".avif", "AVIF"), (".hif", "HEIC"), (".gif", "GIF")],
)
def test_less_common_file_types_are_listed_and_decoded(suffix, image_format):
    assert suffix in image_io.IMAGE_SUFFIXES
    image_bytes = encode_image(Image.fromarray(ORIENTED_IMAGE), image_format)
    assert_image_close(image_io.decode_image(image_bytes, "a"))


@pytest.mark.parametrize("size", [(70_000, 2), (1, 70_000)])
def test_overlong_edge_is_rejected(size):
    with pytest.raises(UserError, match="65,500 pixels"):
        image_io.decode_image(encode_image(Image.new("L", size), "PNG"), "a")


@pytest.mark.parametrize(("byte_count", "message"), [(900 << 20, "not a JPEG"), (2 << 30, "1 GiB")])
def test_large_invalid_file_is_rejected_without_being_read(tmp_path, byte_count, message):
    path = tmp_path / "sparse.jpg"
    with path.open("wb") as file:
        file.truncate(byte_count)
    with pytest.raises(UserError, match=message):
        image_io.read_image_file(path)
