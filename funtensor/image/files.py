"""PNG and JPEG files, through Pillow."""

import io
import os
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from funtensor.core import dtypes
from funtensor.core.array import Array, ArrayLike
from funtensor.core.concrete import NDArray, as_array, wrap
from funtensor.core.errors import ShapeError, located
from funtensor.numpy.arguments import integer, one_of
from funtensor.storage.atomic import PathLike, replacing
from funtensor.storage.extras import extra

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_LUMA = 0.299, 0.587, 0.114  # ITU-R BT.601, as in JPEG
_LEVELS = np.dtype(np.uint8), np.dtype(np.uint16)
_FEW_GREYS = {"L;2": 3, "L;4": 15}

# Pillow keeps only the high bytes of a PNG with several 16-bit channels. Unpacking the same data
# as another layout gives the low ones: that layout, and the channels in which they then lie.
_LOW_BYTES = {
    "RGB;16B": ("RGB;16L", [0, 1, 2]),
    "RGBA;16B": ("RGBA;16L", [0, 1, 2, 3]),
    "LA;16B": ("RGBA", [1, 1, 1, 3]),
}


def load(
    file: PathLike | IO[bytes], mode: Literal["L", "LA", "RGB", "RGBA"] = "RGB", dtype: Any = float
) -> Array:
    """A PNG or JPEG as `[height, width, len(mode)]`, turned upright by its EXIF orientation.

    Floats run from 0 to 1, and uint8 or uint16 over their whole range, whatever the file holds.
    "L" is grey and "A" is opacity. Without "A", a transparent image is laid on white.
    """
    one_of("image.load", "mode", mode, ("L", "LA", "RGB", "RGBA"))
    wanted = dtypes.canonical(dtype)
    if dtypes.KIND[wanted] != "f" and wanted not in _LEVELS:
        raise located(TypeError, f"image.load gives floats, uint8 or uint16, not {wanted}")
    pillow = extra("PIL.Image", "image")
    if isinstance(file, str | os.PathLike):
        with open(file, "rb") as opened:
            return load(opened, mode, dtype)
    name = getattr(file, "name", "the file")
    try:
        levels = _decode(file if file.seekable() else io.BytesIO(file.read()))
    except pillow.UnidentifiedImageError:
        raise located(ValueError, f"image.load: {name} is not a PNG or JPEG image") from None
    except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError) as error:
        raise located(ValueError, f"image.load: {name} cannot be read: {error}") from None
    if levels.shape[2] == len(mode) and levels.dtype == wanted:
        return wrap(np.ascontiguousarray(levels))
    work = np.promote_types(dtypes.accumulator_of(wanted), np.float32)
    values = _in_mode(np.divide(levels, np.iinfo(levels.dtype).max, dtype=work), mode)
    if wanted in _LEVELS:
        values = np.rint(values * np.iinfo(wanted).max)
    return wrap(np.ascontiguousarray(values, wanted))


def _decode(file: IO[bytes]) -> NDArray:
    """Upright uint8 or uint16 `[height, width, channels]`. An even number of them ends in alpha."""
    pillow, operations = extra("PIL.Image", "image"), extra("PIL.ImageOps", "image")
    picture = pillow.open(file, formats=("PNG", "JPEG"))
    layout = picture.tile[0].args if picture.format == "PNG" and picture.tile else None
    picture = operations.exif_transpose(picture)
    if layout in _FEW_GREYS and "transparency" in picture.info:
        top = _FEW_GREYS[layout]  # Pillow stretches the pixels to 255, but not the transparent grey
        picture.info["transparency"] = (picture.info["transparency"] & top) * (255 // top)
    if layout in _LOW_BYTES:
        other, channels = _LOW_BYTES[layout]
        again = pillow.open(file, formats=("PNG",))
        again.tile = [again.tile[0]._replace(args=other)]
        low = np.asarray(operations.exif_transpose(again))[..., channels]
        levels: NDArray = np.asarray(picture).astype(np.uint16) << 8 | low
    elif picture.mode == "I;16":
        levels = np.atleast_3d(np.asarray(picture, np.uint16))
    else:
        colours = "L" if picture.mode in ("1", "L", "LA") else "RGB"
        plain: NDArray = np.asarray(picture.convert(colours + "A" * picture.has_transparency_data))
        return np.atleast_3d(plain)
    if "transparency" not in picture.info:
        return levels
    opaque = (levels != picture.info["transparency"]).any(axis=2, keepdims=True)
    return np.dstack([levels, opaque * np.uint16(65535)])


def _in_mode(values: NDArray, mode: str) -> NDArray:
    has_alpha = values.shape[2] % 2 == 0
    colour, alpha = (values[..., :-1], values[..., -1:]) if has_alpha else (values, None)
    if mode.startswith("L") and colour.shape[2] == 3:
        # As offsets from green, so that a grey stays exactly itself.
        green = colour[..., 1:2]
        colour = green + ((colour - green) @ np.array(_LUMA, values.dtype))[..., None]
    elif mode.startswith("RGB") and colour.shape[2] == 1:
        colour = np.repeat(colour, 3, axis=2)
    if mode.endswith("A"):
        return np.dstack([colour, np.ones_like(colour[..., :1]) if alpha is None else alpha])
    return colour if alpha is None else colour * alpha + (1 - alpha)


def save(path: PathLike, image: ArrayLike, *, quality: int | None = None) -> None:
    """Write `[height, width]` or `[height, width, 1 to 4]` as the PNG or JPEG that `path` names.

    Floats from 0 to 1 and booleans are written with 8 bits, like uint8. uint16 is for a grey PNG.
    `quality` is for JPEG: from 1 to 100, and 95 by default. A failed save leaves an old file whole.
    """
    suffix = Path(path).suffix.lower()
    one_of("image.save", "the suffix of the path", suffix, _FORMATS)
    levels, options = _levels(as_array(image, "the image", borrow=True)), {}
    if _FORMATS[suffix] == "JPEG":
        if levels.shape[2] % 2 == 0 or levels.dtype != np.uint8:
            raise located(ValueError, "image.save: a JPEG holds neither alpha nor 16 bits; use PNG")
        options["quality"] = 95 if quality is None else integer("image.save", "quality", quality)
        if not 1 <= options["quality"] <= 100:
            raise located(ValueError, f"image.save: quality runs from 1 to 100, not {quality}")
    elif quality is not None:
        raise located(ValueError, "image.save: a PNG is lossless and takes no quality")
    pillow = extra("PIL.Image", "image")
    picture = pillow.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
    with replacing(path) as draft:
        picture.save(draft, _FORMATS[suffix], **options)


def _levels(image: Array) -> NDArray:
    if image.ndim not in (2, 3) or not image.size or (image.ndim == 3 and image.shape[2] > 4):
        raise located(
            ShapeError, f"image.save takes [height, width, 1 to 4 channels], not {image.shape}"
        )
    values = np.atleast_3d(np.asarray(image))
    if image.type.kind in "bf":
        values = np.rint(np.clip(values.astype(np.float64), -1, 2) * 255)
        if not 0 <= values.min() <= values.max() <= 255:
            raise located(
                ValueError,
                f"image.save: floats run from 0 to 1, but these run from {image.min()} to "
                f"{image.max()}. Scale or clip them.",
            )
        return values.astype(np.uint8)
    if image.dtype != np.uint8 and (image.dtype != np.uint16 or values.shape[2] != 1):
        raise located(TypeError, f"image.save takes floats, uint8 or grey uint16, not {image.type}")
    return values
