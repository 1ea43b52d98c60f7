"""The owner's encoder and details. Torch loads only when one is really needed."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hashfed.config.owner import OwnerConfig
from hashfed.data.rows import Extractors
from hashfed.errors import HashfedError
from hashfed.space.codespace import CodeSpace
from hashfed_client.detail.details import Details, detail_model
from hashfed_client.detail.vectors import Embedder
from hashfed_client.folder import OwnerFolder
from hashfed_client.settings import data_root, read_config
from hashfed_client.store.collection import Collection
from hashfed_client.store.records import Trained
from hashfed_client.store.soundness import check_encoder_file
from hashfed_client.store.space import read_space

if TYPE_CHECKING:
    from hashfed.learning.encoder import Encoder


def _recipe(config: OwnerConfig, base: Path) -> str:
    """The module of a recipe of the owner's own may lie beside its data."""
    if ":" in config.recipe and str(base) not in sys.path:
        sys.path.append(str(base))
    return config.recipe


def new_encoder(folder: OwnerFolder) -> "Encoder":
    return encoder_for(read_config(folder), data_root(folder), read_space(folder))


def encoder_for(config: OwnerConfig, base: Path, space: CodeSpace) -> "Encoder":
    from hashfed.learning.encoder import Encoder

    return Encoder(
        space,
        recipe=_recipe(config, base),
        training=config.training,
        model=config.model,
        device=config.device,
        seed=config.seed,
    )


@dataclass
class _Loaded:
    encoder: "tuple[str, Encoder] | None" = None
    details: Details | None = None


_kept: dict[Path, _Loaded] = {}


def keep_models(folder: OwnerFolder) -> None:
    """From now on, this process loads the folder's models once for all its clients."""
    _kept.setdefault(folder.path, _Loaded())


class OwnerModels:
    """Loads each once, and again after it has been replaced."""

    def __init__(self, folder: OwnerFolder, collection: Collection) -> None:
        self._folder, self._collection = folder, collection
        self._loaded = _kept.get(folder.path) or _Loaded()

    def trained(self) -> Trained | None:
        """None unless there is an encoder."""
        return trained if (trained := self._collection.trained()) and trained.file else None

    def extractors(self) -> Extractors:
        """The encoder's, or none if the detail model alone codes items. Raises if neither is ready."""
        if not ((trained := self.trained()) or self.details()):
            raise HashfedError(self.no_encoder())
        return trained.extractors if trained else {}

    def no_encoder(self) -> str:
        config, cause = read_config(self._folder), "Start `hashfed owner run`, and wait until it is ready"
        if not (config.trains_encoder or config.detail):
            cause = f"Add a `train` block or `detail` to {self._folder.config_file}"
        return f"This owner has no encoder yet. {cause}. Searching by class names needs none."

    def encoder(self) -> "Encoder | None":
        if (trained := self.trained()) is None:
            return None
        if self._loaded.encoder is None or self._loaded.encoder[0] != trained.file:
            from hashfed.learning.encoder import Encoder

            check_encoder_file(self._folder, trained)
            file, config = self._folder.state / trained.file, read_config(self._folder)
            recipe = _recipe(config, data_root(self._folder))
            self._loaded.encoder = trained.file, Encoder.load(file, config.device, recipe=recipe)
        return self._loaded.encoder[1]

    def details(self) -> Details | None:
        """None unless `detail` is set, and its codes have been made."""
        record = self._collection.detail_record()
        if record is None or not read_config(self._folder).detail:
            return None
        if self._loaded.details is None or self._loaded.details.record.id != record.id:
            stored = self._collection.details()
            self._loaded.details = Details(stored) if stored else None
        return self._loaded.details

    def embedder(self, details: Details) -> Embedder:
        model = detail_model(self._folder)
        if model is None or model.fingerprint != details.record.model:
            raise HashfedError(
                f"`detail` in {self._folder.config_file} names another model than made this owner's detail "
                "codes. Let `hashfed owner run` make them again first."
            )
        return Embedder(model, details.record.embeds, self._folder.cache, details.reference.dimension)
