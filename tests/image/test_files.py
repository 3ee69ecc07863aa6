"""Every ordinary kind of PNG and JPEG reads as the picture that it shows."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import funtensor as ft
import funtensor.numpy as fnp
from funtensor import image
from tests.helpers import close, refused, same

RGBA = np.random.default_rng(0).integers(0, 256, (4, 6, 4), np.uint8)
RGB, GREY, ALPHA = RGBA[..., :3], RGBA[..., :1], RGBA[..., 3:]
DEEP = np.random.default_rng(1).integers(0, 2**16, (4, 6, 4), np.uint16)


def written(picture, format="PNG", **options):
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file


def deep_png(levels, *chunks):
    """A PNG with 16 bits a channel, which Pillow cannot write. Rows use the filter "up"."""
    height, width, channels = levels.shape
    rows = levels.astype(">u2").view(np.uint8).reshape(height, -1)
    rows = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, 2, axis=1)
    header = struct.pack(">IIBBBBB", width, height, 16, [0, 4, 2, 6][channels - 1], 0, 0, 0)
    return png(header, rows.tobytes(), *chunks)


def png(header, rows, *chunks):
    chunks = b"IHDR" + header, *chunks, b"IDAT" + zlib.compress(rows), b"IEND"
    framed = [struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks]
    return io.BytesIO(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def oriented(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def test_modes_and_dtypes():
    file = written(Image.fromarray(RGB))
    same(image.load(file), RGB / 255)
    same(image.load(file, dtype="uint16"), RGB.astype(int) * 257)
    same(image.load(file, "RGBA", "uint8"), np.dstack([RGB, np.full((4, 6), 255)]))
    close(image.load(file, "L")[..., 0], RGB @ [0.299, 0.587, 0.114] / 255)
    for dtype in "float32", "bfloat16", "float16", "uint8":
        assert image.load(file, "LA", dtype).type == ft.ArrayType((4, 6, 2), dtype)


def test_grey_and_one_bit():
    same(image.load(written(Image.fromarray(GREY[..., 0])), dtype="uint8"), GREY.repeat(3, 2))
    same(image.load(written(Image.fromarray(GREY[..., 0] > 99)), "L"), (GREY > 99) * 1.0)


def test_transparency_is_kept_or_laid_on_white():
    opacity = ALPHA / 255
    for colour, mode in (RGB, "RGB"), (GREY, "L"):
        file = written(Image.fromarray(np.dstack([colour, ALPHA])))
        same(image.load(file, mode + "A", "uint8"), np.dstack([colour, ALPHA]))
        close(image.load(file, mode), colour / 255 * opacity + 1 - opacity)
    keyed = written(Image.fromarray(RGB), transparency=tuple(RGB[0, 0].tolist()))
    assert image.load(keyed, "RGBA")[0, :2, 3].tolist() == [0, 1]


def test_a_transparent_grey_of_two_bits():
    file = png(struct.pack(">IIB4x", 4, 1, 2), bytes([0, 0b00_01_10_11]), b"tRNS\0\1")
    assert image.load(file, "LA", "uint8").tolist() == [[[0, 255], [85, 0], [170, 255], [255, 255]]]


def test_a_palette_gives_colours_and_not_indices():
    indices, palette = GREY[..., 0] % 4, RGBA[0, :4]
    picture = Image.fromarray(indices)
    picture.putpalette(palette[:, :3].tobytes())
    same(image.load(written(picture), dtype="uint8"), palette[indices, :3])
    file = written(picture, transparency=palette[:, 3].tobytes())
    same(image.load(file, "RGBA", "uint8"), palette[indices])


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
def test_all_16_bits_are_read(mode):
    levels = DEEP[..., : len(mode)]
    same(image.load(deep_png(levels), mode, "uint16"), levels)
    close(image.load(deep_png(levels), mode), levels / 65535)
    same(image.load(deep_png(levels), mode, "uint8"), np.rint(levels / 257))
    turned = deep_png(levels, b"eXIf" + oriented(6).tobytes().removeprefix(b"Exif\0\0"))
    same(image.load(turned, mode, "uint16"), np.rot90(levels, -1))
    if "A" not in mode:
        keyed = deep_png(levels, b"tRNS" + levels[0, 0].astype(">u2").tobytes())
        assert image.load(keyed, "LA")[0, :2, 1].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("mode", "stored", "shown"),
    [
        ("RGB", (200, 30, 90), (200, 30, 90)),
        ("L", 70, (70, 70, 70)),
        ("CMYK", (0, 255, 55, 0), (255, 0, 200)),
        ("CMYK", (0, 0, 0, 155), (100, 100, 100)),
    ],
)
def test_jpeg_colours(mode, stored, shown):
    file = written(Image.new(mode, (8, 8), stored), "JPEG", quality=95, progressive=True)
    close(image.load(file) * 255, np.broadcast_to(shown, (8, 8, 3)), atol=2)


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_exif_orientation_is_applied(format):
    picture = Image.fromarray(RGB)
    x = np.asarray(image.load(written(picture, format)))
    t = x.swapaxes(0, 1)
    upright = [x, x[:, ::-1], x[::-1, ::-1], x[::-1], t, t[:, ::-1], t[::-1, ::-1], t[::-1]]
    for orientation, expected in enumerate(upright, 1):
        same(image.load(written(picture, format, exif=oriented(orientation))), expected)


def test_saving_and_loading(tmp_path):
    path = tmp_path / "picture.PNG"
    for mode in "L", "LA", "RGB", "RGBA":
        levels = RGBA[..., : len(mode)]
        for given in levels, fnp.asarray(levels / 255, "float32"):
            image.save(path, given)
            same(image.load(path, mode, "uint8"), levels)
    image.save(path, DEEP[..., 0])
    same(image.load(path, "L", "uint16"), DEEP[..., :1])
    image.save(path, GREY > 99)
    same(image.load(path, "L"), (GREY > 99) * 1.0)
    sizes = []
    for quality in 10, 100:
        image.save(tmp_path / "picture.jpg", GREY, quality=quality)
        sizes.append((tmp_path / "picture.jpg").stat().st_size)
    close(image.load(tmp_path / "picture.jpg", "L") * 255, GREY, atol=2)
    assert sizes[0] < sizes[1]


@pytest.mark.parametrize(
    ("kind", "message", "name", "array", "quality"),
    [
        (ValueError, "floats run from 0 to 1", "a.png", RGB * 1.0, None),
        (ValueError, "floats run from 0 to 1", "a.png", RGB * np.nan, None),
        (ft.ShapeError, r"not \(3, 4, 6\)", "a.png", RGB.transpose(2, 0, 1), None),
        (TypeError, "not int64", "a.png", RGB.astype(int), None),
        (TypeError, "grey uint16", "a.png", DEEP, None),
        (ValueError, "neither alpha", "a.jpg", RGBA, None),
        (ValueError, "from 1 to 100", "a.jpg", RGB, 0),
        (ValueError, "takes no quality", "a.png", RGB, 90),
        (ValueError, "suffix", "a.gif", RGB, None),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(tmp_path, kind, message, name, array, quality):
    (tmp_path / name).write_text("old")
    with refused(kind, message):
        image.save(tmp_path / name, array, quality=quality)
    assert (tmp_path / name).read_text() == "old"


def test_a_file_that_cannot_be_read_is_named(tmp_path, monkeypatch):
    path, picture = tmp_path / "photo.png", Image.fromarray(np.tile(RGB, (9, 9, 1)))
    for format in "PNG", "JPEG":
        path.write_bytes(written(picture, format).getvalue()[:-80])
        with refused(ValueError, "photo.png cannot be read: .*truncated"):
            image.load(path)
    path.write_bytes(written(picture, "BMP").getvalue())
    with refused(ValueError, "photo.png is not a PNG or JPEG"):
        image.load(path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with refused(ValueError, "exceeds limit"):
        image.load(written(picture))
