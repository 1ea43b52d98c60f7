"""An owner's quantizers, name classifiers and reference, ready for use."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hashfed.data.media.detail import DetailModel
from hashfed.detail.quantizer import Quantizer
from hashfed.detail.reference import Reference
from hashfed.errors import HashfedError
from hashfed.items import Item
from hashfed_client.detail.vectors import Vectors, vectors_of
from hashfed_client.folder import OwnerFolder
from hashfed_client.settings import data_root, read_config
from hashfed_client.store.records import QUANTIZER, DetailModality, DetailRecord, StoredDetails

if TYPE_CHECKING:
    from hashfed.learning.kernels.names import NameClassifier

CLASSIFIER, REFERENCE = "classifier/", "reference"
"""The classifier without a modality's name knows only the classes' names."""
_ORIGIN = "The owner's collection.db"


class Details:
    def __init__(self, stored: StoredDetails) -> None:
        self.stored, self.record = stored, stored.record
        self._classifiers: dict[str, NameClassifier] = {}

    @cached_property
    def quantizers(self) -> dict[str, Quantizer]:
        return {
            name.removeprefix(QUANTIZER): Quantizer.from_bytes(content, _ORIGIN)
            for name, content in self.stored.parts.items()
            if name.startswith(QUANTIZER)
        }

    @cached_property
    def reference(self) -> Reference:
        return Reference.from_bytes(self.stored.parts[REFERENCE], _ORIGIN)

    def classifier(self, modality: str | None) -> "NameClassifier | None":
        """None where the model cannot read the classes' names."""
        from hashfed.learning.kernels.names import NameClassifier

        name = own if (own := f"{CLASSIFIER}{modality or ''}") in self.stored.parts else CLASSIFIER
        if name not in self._classifiers and name in self.stored.parts:
            self._classifiers[name] = NameClassifier.from_bytes(self.stored.parts[name], _ORIGIN)
        return self._classifiers.get(name)

    def extended(self, items: Sequence[Item], sources: Mapping[str, DetailModality]) -> "Details | None":
        """With quantizers for those modalities of `items` that have none yet, if there are any."""
        record, parts = self.record, {}
        for name in {item.modality for item in items if item.vector} - self.quantizers.keys():
            vectors = vectors_of([item for item in items if item.vector and item.modality == name])
            parts[QUANTIZER + name] = Quantizer.fit(
                vectors, record.model, sources[name].kind, record.bits
            ).to_bytes()
        if not parts:
            return None
        record = DetailRecord(
            **record.model_dump(exclude={"id", "modalities"}), modalities={**sources, **record.modalities}
        )
        return Details(StoredDetails(record, {**self.stored.parts, **parts}))

    def modality_of(self, part: str | None) -> str | None:
        """The modality that others see, of which `part` gives the vectors."""
        return next((name for name, known in self.record.modalities.items() if known.part == part), part)

    def replaces_encoder(self, modality: str | None) -> bool:
        known = self.record.modalities.get(modality or "")
        return bool(known and known.by_names)

    def probabilities(
        self, modality: str | None, vectors: Vectors, learned: NDArray[np.float32] | None
    ) -> NDArray[np.float32] | None:
        """The class probabilities of rows for which the encoder gave `learned`; None if those stand."""
        if (classifier := self.classifier(modality)) is None:
            return None
        if learned is None or self.replaces_encoder(modality):
            return classifier.probabilities(vectors)
        known = self.record.encoder_classes
        if sum(known) == len(classifier.starts) or len(known) != learned.shape[1]:
            return None
        return classifier.fill(learned, known, vectors)


def detail_model(folder: OwnerFolder) -> DetailModel | None:
    config = read_config(folder)
    try:
        return DetailModel(config.detail, data_root(folder), config.device) if config.detail else None
    except HashfedError as error:
        raise HashfedError(f"{folder.config_file}: {error}") from error
