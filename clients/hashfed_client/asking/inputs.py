"""Words, files, features and rows, as the encoder and the detail model read them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from hashfed.config.blocks import Block, Source
from hashfed.config.loading import parse
from hashfed.data.blocks import load_block
from hashfed.data.formats.folders import list_files
from hashfed.data.queries import query_kind, read_query, text_query
from hashfed.data.rows import LoadedBlock, has_view
from hashfed.errors import HashfedError, did_you_mean
from hashfed.learning.matrices import as_features
from hashfed.pretrained.loading import models_on
from hashfed.space.scoring import number_rows
from hashfed_client.detail.sources import are_vectors
from hashfed_client.detail.vectors import Vectors, kind_of
from hashfed_client.folder import OwnerFolder
from hashfed_client.settings import read_config
from hashfed_client.training.coding import Features, stacked_view
from hashfed_client.training.inputs import read_rows
from hashfed_client.training.models import OwnerModels


def _check_rows(numbers: Sequence[int], count: int, origin: str) -> None:
    if (last := max(numbers)) >= count:
        raise HashfedError(f"{origin} has no row {last}. Its rows are numbered from 0 to {count - 1}.")


@dataclass(frozen=True)
class QueryInput:
    """One or more queries."""

    views: Features = field(default_factory=dict)
    """What the encoder reads, by the owner's modality."""
    vectors: Vectors | None = None
    """Their vectors under the detail model."""
    kind: str = ""
    """What they are to that model."""
    part: str | None = None
    """The owner's modality that the vectors are like, if it has one."""
    words: "QueryInput | None" = None
    """Words that came with it, and that the detail model has read too."""

    def __add__(self, other: "QueryInput") -> "QueryInput":
        """Words are blended with a file. Otherwise content is compared for one thing: the first vectors."""
        have_vectors = self.vectors is not None and other.vectors is not None
        if have_vectors and self.kind == "text" and not self.words and len(self) == len(other) == 1:
            return replace(other, views={**self.views, **other.views}, words=self)
        if self.views.keys() & other.views.keys():
            raise HashfedError("Two parts of the query are the same modality. Give only one of them.")
        if have_vectors and not other.views:
            raise HashfedError(
                "The detail model matches one thing at a time, or words and one file. Leave out the rest."
            )
        return replace(other if self.vectors is None else self, views={**self.views, **other.views})

    def __len__(self) -> int:
        return int((next(iter(self.views.values()))[0] if self.vectors is None else self.vectors).shape[0])

    def take(self, numbers: Sequence[int], origin: str) -> "QueryInput":
        _check_rows(numbers, len(self), origin)
        rows = np.array(numbers)
        views = {name: [view[rows] for view in parts] for name, parts in self.views.items()}
        return replace(self, views=views, vectors=None if self.vectors is None else self.vectors[rows])


class InputReader:
    """Each method's `chosen` is the owner's modality that its input is, where that is unclear."""

    def __init__(self, folder: OwnerFolder, models: OwnerModels) -> None:
        self._folder, self._models = folder, models

    def modality_for(self, kind: str | None, chosen: str | None) -> str:
        """The owner's modality that reads input of this kind. Any modality takes ready-made features."""
        kinds = {
            name: {spec["kind"] for spec in specs if spec}
            for name, specs in self._models.extractors().items()
        }
        if details := self._models.details():
            kinds = {known.part: {known.kind} for known in details.record.modalities.values()} | kinds
            if not self._models.trained() and kind in details.record.embeds and {kind} not in kinds.values():
                kinds.setdefault(chosen or str(kind), {kind})
        if chosen is not None and chosen not in kinds:
            hint = did_you_mean(chosen, kinds) or f" It has {', '.join(kinds) or 'none'}."
            raise HashfedError(f"This owner has no modality {chosen!r}.{hint}")
        is_any = kind in (None, "features")
        fitting = [n for n, reads in kinds.items() if chosen in (None, n) and (is_any or reads == {kind})]
        if not fitting:
            raise HashfedError(
                f"This owner has no encoder that was trained on raw {kind or 'features'}, and no `detail` "
                "model that reads that. Search by one of its items, by class names, or by data like its own."
            )
        if len(fitting) > 1:
            raise HashfedError(
                f"This owner has the modalities {' and '.join(fitting)}. "
                "Say which one is meant: with --as to search, or --modality to add."
            )
        return fitting[0]

    def modality_of_source(self, source: str, chosen: str | None) -> str:
        """Where the owner has several modalities or none yet, the kind of the files may tell."""
        try:
            return self.modality_for(None, chosen)
        except HashfedError:
            path = Path(source)
            files = list_files(path) if path.is_dir() else [path]
            kinds = {query_kind(str(file)) for file in files} - {"features"}
            if len(kinds) != 1:
                raise
            return self.modality_for(kinds.pop(), chosen)

    def are_whole_items(self, sources: Sequence[str], modality: str) -> bool:
        """Whether each source is one picture, recording or document, and not a view or a list of rows."""
        kinds = set(map(query_kind, sources))
        names = {path.name for path in map(Path, sources) if path.is_file()}
        specs = self._models.extractors().get(modality, ())
        reads_rows = any(not spec or spec["kind"] not in kinds or spec.get("lines") for spec in specs)
        return len(kinds) == 1 and "features" not in kinds and len(names) == len(sources) and not reads_rows

    def features(self, features: Any, chosen: str | None) -> QueryInput:
        """A lone vector is one row."""
        named = features if isinstance(features, Mapping) else {self.modality_for(None, chosen): features}
        views = as_features(
            {name: np.atleast_2d(v) if isinstance(v, np.ndarray) else v for name, v in named.items()}
        )
        config, encoded = read_config(self._folder), self._models.extractors()
        for part, (view, *_) in views.items():
            if self._models.details() and (not encoded or are_vectors(config, part)):
                return replace(
                    self.vectors(view, part), views={name: views[name] for name in views if name in encoded}
                )
        return QueryInput(views)

    def vectors(self, vectors: Any, chosen: str | None) -> QueryInput:
        """`vectors` are a matrix, or a source of one. `chosen` may also be a kind, such as text."""
        if (details := self._models.details()) is None:
            raise HashfedError(
                f"This owner has no detail model for vectors. Set `detail` in {self._folder.config_file}, "
                "and start `hashfed owner run`."
            )
        if isinstance(vectors, str | Path):
            block = Block(vectors={"file": parse(Source, str(vectors), "vectors")})
            try:
                vectors = load_block(block, Path.cwd(), None, origin="query").vectors["file"]
            except HashfedError as error:
                raise HashfedError(str(error).removeprefix("query.vectors.file: ")) from error
        kinds = {known.part: known.kind for known in details.record.modalities.values()}
        if chosen is None and len(kinds) != 1:
            raise HashfedError("Say what these are the vectors of, as in --as text or --as image.")
        part, rows = chosen or next(iter(kinds)), vectors.toarray() if sparse.issparse(vectors) else vectors
        return QueryInput(
            {}, number_rows(rows, "vectors"), kinds.get(part, part), part if part in kinds else None
        )

    def text(self, text: str, chosen: str | None, *, for_encoder: bool = True) -> QueryInput:
        return self._raw(text.strip(), "text", chosen, for_encoder)

    def files(self, files: Sequence[str], chosen: str | None, *, for_encoder: bool = True) -> QueryInput:
        """`files` is one file or source, or one for each view."""
        kind = query_kind(files[0])
        if kind != "features" and len(files) == 1 and Path(files[0]).is_file() and self._embeds(kind):
            return self._raw(Path(files[0]), kind, chosen, for_encoder)
        if (trained := self._models.trained()) is None and self._models.details():
            if files[1:] or Path(files[0]).is_dir():
                raise HashfedError("The detail model reads one file for a query. Search by each in turn.")
            if kind != "features" and not Path(files[0]).is_file():
                raise HashfedError(f"There is no file {files[0]}. Check the path.")
            return self.vectors(files[0], chosen if kind == "features" else self.modality_for(kind, chosen))
        name = self.modality_for(kind, chosen)
        if trained is None or name not in trained.widths:
            return self.vectors(files[0], name)
        return self.features({name: self._extracted(list(files), name)}, None)

    def rows(self, numbers: Sequence[int], files: Sequence[str] | None, chosen: str | None) -> QueryInput:
        """Some rows of `files` or else of the first of the owner's blocks queries, items and train."""
        if files:
            return self.files(files, chosen).take(numbers, files[0])
        config = read_config(self._folder)
        key = "queries" if config.queries else "items" if config.items else "train"
        rows = read_rows(self._folder, key, None, self._models.extractors())
        _check_rows(numbers, len(rows), rows.origin)
        if chosen is not None:
            if chosen not in rows.kinds:
                raise HashfedError(
                    f"{rows.origin} has no modality {chosen!r}. Choose from {', '.join(rows.kinds)}."
                )
            if lacking := [number for number in numbers if not rows.present(chosen)[number]]:
                raise HashfedError(
                    f"{rows.origin} has no {chosen} in row {lacking[0]}. Choose another row or modality."
                )
        return self.block(rows.take(numbers), [chosen] if chosen else list(rows.kinds))

    def block(self, rows: LoadedBlock, parts: Sequence[str]) -> QueryInput:
        """Every row, by these of its modalities together."""
        encoded = self._models.extractors()
        found = QueryInput(
            {part: rows.features[part] for part in parts if part in rows.features and part in encoded}
        )
        details, config = self._models.details(), read_config(self._folder)
        for part in parts if details else ():
            given, kind = rows.vectors.get(part), kind_of(rows, part)
            if given is None and part in rows.raw and self._embeds(kind):
                given = self._embed(rows.raw[part], kind)
            elif given is None and part in rows.features and are_vectors(config, part):
                given = rows.features[part][0]
            if given is not None and has_view(given).all():
                own = self.vectors(given, part)
                return replace(own, views=found.views, kind=kind if part in rows.raw else own.kind)
        if not found.views:
            raise HashfedError(
                f"{rows.origin}: neither the encoder nor a detail model can read its {' and '.join(parts)} "
                "rows. Give them features like those of `train`, or `vectors`."
            )
        return found

    def items(
        self, ids: list[str], features: Any, vectors: Any, raw: list[Path | str], chosen: str | None
    ) -> LoadedBlock:
        """Rows to add, from features, vectors, files or texts."""
        trained = self._models.trained()
        rows = LoadedBlock(
            ids, {}, extractors=trained.extractors if trained else {}, origin="The items to add"
        )
        if raw:
            if missing := [file for file in raw if isinstance(file, Path) and not file.is_file()]:
                raise HashfedError(f"There is no file {missing[0]}. Check the path.")
            kind = "text" if isinstance(raw[0], str) else query_kind(raw[0])
            chosen = part = self.modality_for(kind, chosen)
            rows.raw[part], rows.kinds[part] = raw, kind
            if features is None and part in self._models.extractors():
                each = [self._extracted(one, part) for one in raw]
                rows.features[part] = [stacked_view(list(views)) for views in zip(*each, strict=True)]
        parts = [] if features is None else [self.features(features, chosen)]
        parts += [] if vectors is None else [self.vectors(vectors, chosen or self.modality_for(None, None))]
        for given in parts:
            rows.features.update(given.views)
            if given.vectors is not None:
                rows.vectors[given.part or given.kind] = given.vectors
        matrices = [*rows.vectors.values(), *(views[0] for views in rows.features.values())]
        counts = {matrix.shape[0] for matrix in matrices} | ({len(raw)} if raw else set())
        if not counts:
            raise HashfedError("There is nothing to add. Give features, files, text or vectors.")
        if counts != {len(ids)}:
            raise HashfedError(
                f"ids has {len(ids):,} entries for {max(counts - {len(ids)}):,} rows. Give one for each."
            )
        return rows

    def _embeds(self, kind: str) -> bool:
        details = self._models.details()
        return details is not None and kind in details.record.embeds

    def _embed(self, raw: Sequence[Path | str], kind: str) -> Vectors:
        details = self._models.details()
        assert details
        return self._models.embedder(details).model.embed(raw, kind, query=True)

    def _raw(self, raw: Path | str, kind: str, chosen: str | None, for_encoder: bool) -> QueryInput:
        """The detail model reads it if it can, and the encoder too where that gives the classes."""
        details, trained, found, part = self._models.details(), self._models.trained(), QueryInput(), None
        if details and self._embeds(kind):
            if chosen is not None and chosen != kind:
                self.modality_for(None, chosen)
            with suppress(HashfedError):
                part = self.modality_for(kind, chosen)
            found = QueryInput({}, self._embed([raw], kind), kind, part)
            if not (for_encoder and trained and part in trained.widths) or details.replaces_encoder(
                details.modality_of(part)
            ):
                return found
        part = part or self.modality_for(kind, chosen)
        if trained is None or part not in trained.widths:
            raise HashfedError(
                f"This owner's detail model cannot read {kind} here. Search by vectors, an item or class "
                "names."
            )
        return replace(found, views={part: self._extracted(raw, part)})

    def _extracted(self, raw: Path | str | list[str], part: str) -> list[Any]:
        """The features of one text or file, or of sources, for a modality that the encoder reads."""
        trained = self._models.trained()
        assert trained
        with models_on(read_config(self._folder).device):
            if isinstance(raw, str):
                return text_query(raw, trained.extractors[part])
            return read_query(raw, Path.cwd(), trained.extractors[part], trained.widths[part])
