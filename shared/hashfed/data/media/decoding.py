"""Files as the pixels, samples and text that models take."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from PIL.Image import Image

# Models look at a few hundred pixels a side, and a batch of whole photographs would take gigabytes.
_SHORT_SIDE = 1024
_MOST_ELONGATED = 64
_NO_DATA = -9999
_FRAMES, _MOST_FRAME_PIXELS = 8, 2**26
_MOST_HOURS, _MOST_PAGES = 4, 2000


def open_image(path: Path | str) -> "Image":
    """The picture, not yet decoded. Pillow's other formats include some that start programs."""
    from PIL import Image
    from pillow_heif import register_heif_opener

    register_heif_opener()
    return Image.open(path, formats=("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "AVIF", "HEIF", "PPM"))


def read_image(path: Path) -> "Image":
    """The picture as a viewer shows it: upright, in RGB, and on white where it is transparent."""
    from PIL import Image, ImageOps

    try:
        with open_image(path) as file:
            image = ImageOps.exif_transpose(file)
    except (Image.DecompressionBombError, SyntaxError, EOFError, RuntimeError) as error:
        raise ValueError(error) from error
    if max(image.size) > _MOST_ELONGATED * min(image.size):
        raise ValueError(f"one side is more than {_MOST_ELONGATED} times the other")
    if image.mode.startswith(("I", "F")):
        # Converting would clip 16-bit and floating-point grey to 255.
        grey = np.asarray(image, np.float64)
        known = grey[np.isfinite(grey) & (grey > _NO_DATA)] if (grey > _NO_DATA).mean() > 0.1 else grey
        black, top = known.min(), known.max()
        white = next((white for white in (1, 255, 4095, 65535) if top <= white), top)
        # Signed or very dark values follow no usual scale, so they are stretched over their own range.
        black, white = (black, top) if top > black and (black < 0 or 16 * top < white) else (0, white)
        grey = np.nan_to_num((grey - black) * 255 / (white - black)).clip(0, 255)
        image = Image.fromarray(np.round(grey).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB").reduce(max(1, min(image.size) // _SHORT_SIDE))


@contextmanager
def _container(path: Path) -> Iterator[Any]:
    import av

    # A playlist under another suffix would make FFmpeg open the files and addresses that it lists.
    formats = {"format_whitelist": "mov,matroska,avi,mpeg,mpegts,mpegvideo,ogg,aac"}
    try:
        with path.open("rb") as stream, av.open(stream, "r", options=formats) as container:
            yield container
    except (av.FFmpegError, IndexError) as error:
        raise ValueError("it is damaged, or holds no such track") from error


def read_frames(path: Path) -> list["Image"]:
    """Upright frames from the middles of equal stretches of a video."""
    with _container(path) as container:
        track, frames = container.streams.video[0], []
        if track.width * track.height > _MOST_FRAME_PIXELS:
            raise ValueError(f"a frame has more than {_MOST_FRAME_PIXELS:,} pixels")
        length = track.duration or (container.duration or 0) / 1e6 / track.time_base
        for number in range(_FRAMES if length else 1):
            moment = (track.start_time or 0) + int(length * (number + 0.5) / _FRAMES)
            container.seek(moment, stream=track)
            if frame := next((f for f in container.decode(track) if f.pts is None or f.pts >= moment), None):
                picture = frame.to_image().rotate(frame.rotation, expand=True)
                frames.append(picture.reduce(max(1, 2 * min(picture.size) // _SHORT_SIDE)))
    if not frames:
        raise ValueError("it holds no frames")
    return frames


def _compressed_sound(path: Path, rate: int) -> NDArray[np.float32]:
    import av

    with _container(path) as container:
        resampler, pieces, count = av.AudioResampler("fltp", rate=rate), [np.empty(0, np.float32)], 0
        _check_length((container.duration or 0) / 1e6)
        for frame in chain(container.decode(audio=0), [None]):
            for piece in resampler.resample(frame):
                pieces.append(piece.to_ndarray().mean(axis=0))
                _check_length((count := count + piece.samples) / rate)
    return np.concatenate(pieces)


def _check_length(seconds: float) -> None:
    if seconds > 3600 * _MOST_HOURS:
        raise ValueError(f"it is longer than {_MOST_HOURS} hours; cut it into parts")


def read_audio(path: Path, rate: int, seconds: int) -> Iterator[NDArray[np.float32]]:
    """The recording in mono at `rate`, in windows of equal length, each at most `seconds` long."""
    import soundfile
    from scipy.signal import resample_poly

    if path.suffix.lower() in (".m4a", ".aac", ".opus"):
        if not len(sound := _compressed_sound(path, rate)):
            raise ValueError("it holds no sound")
        yield from np.array_split(sound, -(-len(sound) // (seconds * rate)))
        return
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


def _pdf_text(path: Path) -> str:
    import pypdfium2

    try:
        with pypdfium2.PdfDocument(path) as document:
            if len(document) > _MOST_PAGES:
                raise ValueError(f"it has more than {_MOST_PAGES:,} pages; cut it into parts")
            text = "\n".join(page.get_textpage().get_text_bounded() for page in document)
    except pypdfium2.PdfiumError as error:
        raise ValueError("it is damaged, or locked with a password") from error
    if not text.strip():
        raise ValueError("its pages hold no text; if it is a scan, run text recognition (OCR) on it")
    return text


def read_text(item: Path | str) -> str:
    if isinstance(item, Path):
        item = _pdf_text(item) if item.suffix.lower() == ".pdf" else item.read_text(encoding="utf-8-sig")
    if not item.strip():
        raise ValueError("it holds no text")
    return item
