"""Files as the pixels, samples and text that models take."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from PIL.Image import Image

# Models look at a few hundred pixels a side, and a batch of whole photographs would take gigabytes.
_SHORT_SIDE = 1024
_MOST_ELONGATED = 64


def read_image(path: Path) -> "Image":
    """The picture as a viewer shows it: upright, in RGB, and on white where it is transparent."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path, formats=("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP")) as file:
            image = ImageOps.exif_transpose(file)
    except (Image.DecompressionBombError, SyntaxError) as error:
        raise ValueError(error) from error
    if max(image.size) > _MOST_ELONGATED * min(image.size):
        raise ValueError(f"one side is more than {_MOST_ELONGATED} times the other")
    if image.mode.startswith(("I", "F")):
        # Converting would clip 16-bit and floating-point grey to 255.
        grey = np.nan_to_num(np.asarray(image, np.float32))
        white = next((top for top in (1, 255, 4095, 65535) if grey.max() <= top), grey.max())
        image = Image.fromarray(np.round(grey.clip(0) * 255 / white).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB").reduce(max(1, min(image.size) // _SHORT_SIDE))


def read_audio(path: Path, rate: int, seconds: int) -> Iterator[NDArray[np.float32]]:
    """The recording in mono at `rate`, in windows of equal length, each at most `seconds` long."""
    import soundfile
    from scipy.signal import resample_poly

    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            if not file.frames:
                raise ValueError("it holds no sound")
            windows = -(-file.frames // (seconds * file.samplerate))
            while len(block := file.read(-(-file.frames // windows), dtype="float32", always_2d=True)):
                if not np.isfinite(block).all():
                    raise ValueError("it holds samples that are not numbers")
                yield resample_poly(block.mean(axis=1), rate, file.samplerate).astype(np.float32)
    except soundfile.LibsndfileError as error:
        raise ValueError(error.error_string) from error


def read_text(item: Path | str) -> str:
    text = item.read_text(encoding="utf-8-sig") if isinstance(item, Path) else item
    if not text.strip():
        raise ValueError("it holds no text")
    return text
