"""Frozen transformers models as extractors. Only safetensors weights load, and none of a model's code."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from hashfed.pretrained.sentences import network_folder

_WINDOWS_A_PASS = 16
_WINDOW_TOKENS = 256
_WINDOW_SECONDS = 20

# For each window: the number of its item, the sum of its hidden states, and how many there were.
Pooled = Iterator[tuple[int, torch.Tensor, int]]


class Pretrained(ABC):
    """An item's features are the mean of the last layer over all of its windows."""

    preprocessor_class: str
    # The half of a two-tower model, such as CLIP, that reads this kind of item.
    tower: str
    inputs: tuple[str, ...]
    # For recordings: the samples a second that it takes, and its longest window.
    rate = seconds = 0

    def __init__(self, folder: Path, device: torch.device, *, joint: bool) -> None:
        """With `joint`, a two-tower model gives vectors in the space that its towers have in common."""
        folder = network_folder(folder) if joint else folder
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        where = {"local_files_only": True, "trust_remote_code": False}
        with torch.random.fork_rng(devices=[]):
            model, loading = transformers.AutoModel.from_pretrained(
                folder, use_safetensors=True, output_loading_info=True, **where
            )
        # Weights that the checkpoint lacks are random. Classifiers lack a pooler, which is then not used.
        if lacking := [
            key for key in loading["missing_keys"] if "pooler" not in key and "masked_spec" not in key
        ]:
            raise ValueError(f"its checkpoint lacks {min(lacking)}")
        self.has_pooler = not loading["missing_keys"]
        tower = model.get_encoder() if model.config.is_encoder_decoder else getattr(model, self.tower, model)
        self.is_joint = joint and all(hasattr(model, f"get_{it}_features") for it in ("text", "image"))
        if self.is_joint:
            # Weights are mapped from their file, so those of the other tower are never read.
            setattr(model, "text_model" if self.tower == "vision_model" else "vision_model", None)
        elif tower.main_input_name not in self.inputs:
            raise ValueError("it is a model for another kind of item")
        self.device = device
        self.model = (model if self.is_joint else tower).float().eval().to(self.device)
        self.prepare = getattr(transformers, self.preprocessor_class).from_pretrained(folder, **where)
        # Neither tokenizers nor the resizing of Whisper's window may be shared between threads.
        self.lock = threading.Lock()

    def used_for(self, use: str) -> Self:
        return self

    @abstractmethod
    def _pool(self, decoded: Sequence[Any]) -> Pooled: ...

    def extract(self, decoded: Sequence[Any]) -> NDArray[np.float32]:
        with self.lock, torch.inference_mode():
            items, sums, counts = zip(*self._pool(decoded), strict=True)
            windows = torch.stack(sums).cpu().numpy()
        totals = np.zeros((len(decoded), windows.shape[1]), np.float32)
        np.add.at(totals, list(items), windows)
        return np.asarray(totals / np.bincount(items, counts)[:, None], np.float32)


class Images(Pretrained):
    preprocessor_class, tower, inputs = "AutoImageProcessor", "vision_model", ("pixel_values",)

    def _pool(self, decoded: Sequence[Any]) -> Pooled:
        inputs = self.prepare(list(decoded), return_tensors="pt").to(self.device)
        output = self.model.get_image_features(**inputs) if self.is_joint else self.model(inputs.pixel_values)
        if self.has_pooler and output.get("pooler_output") is not None:
            vectors = output.pooler_output.flatten(1)
        else:
            states = output.last_hidden_state
            vectors = states.mean((2, 3) if states.ndim == 4 else 1)
        return ((item, vector, 1) for item, vector in enumerate(vectors))


class Texts(Pretrained):
    preprocessor_class, tower, inputs = "AutoTokenizer", "text_model", ("input_ids",)

    def _pool(self, decoded: Sequence[Any]) -> Pooled:
        positions = getattr(self.model.config, "max_position_embeddings", _WINDOW_TOKENS)
        length = min(_WINDOW_TOKENS, self.prepare.model_max_length, positions)
        tokens = self.prepare(
            list(decoded), truncation=True, max_length=length, return_overflowing_tokens=True
        )
        windows = list(zip(tokens["overflow_to_sample_mapping"], tokens["input_ids"], strict=True))
        for items, batch in equal_batches(windows, [len(ids) for _, ids in windows]):
            states = self.model(input_ids=torch.tensor(batch, device=self.device)).last_hidden_state
            yield from ((item, rows.sum(0), len(rows)) for item, rows in zip(items, states, strict=True))


class Recordings(Pretrained):
    preprocessor_class, tower = "AutoFeatureExtractor", "audio_model"
    inputs = ("input_features", "input_values")

    def __init__(self, folder: Path, device: torch.device, *, joint: bool) -> None:
        super().__init__(folder, device, joint=joint)
        self.rate = int(self.prepare.sampling_rate)
        self.is_whisper = self.model.config.model_type == "whisper"
        self.positions = self.model.embed_positions.weight if self.is_whisper else None
        # A spectrogram transformer cuts whatever is longer than its frames, of which a second has 100.
        self.seconds = min(_WINDOW_SECONDS, getattr(self.prepare, "max_length", 100 * _WINDOW_SECONDS) // 100)

    def _pool(self, decoded: Sequence[Any]) -> Pooled:
        # The first convolutions need a few frames to work on.
        windows = [
            (item, np.pad(window, (0, max(0, self.rate // 10 - len(window)))))
            for item, its_windows in enumerate(decoded)
            for window in its_windows
        ]
        lengths = [self._padded(len(window)) for _, window in windows]
        for items, batch in equal_batches(windows, lengths):
            samples = self._padded(len(batch[0]))
            padding = self._shorten_whisper(samples) if self.is_whisper else {}
            inputs = self.prepare(batch, sampling_rate=self.rate, return_tensors="pt", **padding)
            states = self.model(inputs[self.model.main_input_name].to(self.device)).last_hidden_state
            for item, window, rows in zip(items, batch, states, strict=True):
                heard = math.ceil(len(rows) * len(window) / samples)
                yield item, rows[:heard].sum(0), heard

    def _padded(self, samples: int) -> int:
        """Whisper always hears silence after speech: here from one second to two."""
        return (math.ceil(samples / self.rate) + 1) * self.rate if self.is_whisper else samples

    def _shorten_whisper(self, samples: int) -> dict[str, int]:
        """Make the encoder take `samples`, rather than the 30 seconds that a clip would be padded to."""
        frames = samples // (2 * self.prepare.hop_length)
        self.model.config.max_source_positions = frames
        self.model.embed_positions = torch.nn.Embedding.from_pretrained(self.positions[:frames])  # type: ignore
        return {"max_length": samples}


def equal_batches(
    windows: Sequence[tuple[int, Any]], lengths: Sequence[int]
) -> Iterator[tuple[list[int], list[Any]]]:
    """Windows of equal length together, so that no padding makes an item depend on its neighbours."""
    for _, group in groupby(sorted(range(len(windows)), key=lengths.__getitem__), lengths.__getitem__):
        alike = [windows[number] for number in group]
        for start in range(0, len(alike), _WINDOWS_A_PASS):
            batch = alike[start : start + _WINDOWS_A_PASS]
            yield [item for item, _ in batch], [window for _, window in batch]


BY_KIND: dict[str, type[Images | Texts | Recordings]] = {"image": Images, "text": Texts, "audio": Recordings}
