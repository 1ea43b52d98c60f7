"""A live federation from Python, as one of its owners."""

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from hashfed.errors import HashfedError
from hashfed.query import Matching, listed, texts
from hashfed.runtime.locks import locked
from hashfed.space.labels import Labels, label_matrix
from hashfed.storage import write_atomically
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.protocol import check_search
from hashfed_client.asking.queries import QueryEncoder
from hashfed_client.folder import OwnerFolder
from hashfed_client.identity import read_identity
from hashfed_client.link.broker import BrokerLink
from hashfed_client.link.publishing import deliver
from hashfed_client.results import GAPS, Hit, ItemLabel, Result, Scope, query_in, results_of
from hashfed_client.settings import read_config
from hashfed_client.store.collection import Collection
from hashfed_client.store.records import Label
from hashfed_client.store.space import read_space
from hashfed_client.store.uploads import deleting_uploads
from hashfed_client.training.coding import labels_in
from hashfed_client.training.models import OwnerModels

if TYPE_CHECKING:
    from hashfed_client.asking.inputs import InputReader, QueryInput

Files = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_EVERYTHING = Scope()
_PREVIEWS_AT_ONCE = 8


def connect(folder: str | os.PathLike[str] = ".") -> "Client":
    """Act as an owner. It works beside `hashfed owner run`.

    Args:
        folder: The owner's folder, which holds `owner.yaml`.
    """
    owner = OwnerFolder(Path(folder))
    return Client(owner, BrokerLink(owner))


class Client:
    """One owner's way into a federation. Make it with `connect`, and close it or use it in `with`.

    A change that returns is durable, and shows in the next search.

    Attributes:
        name: The owner's name.
    """

    def __init__(self, folder: OwnerFolder, link: BrokerLink) -> None:
        self.name = read_identity(folder).name
        self._folder = folder
        self._link = link
        self._collection = Collection(folder)
        self._models = OwnerModels(folder, self._collection)

    def search(
        self,
        features: Any = None,
        k: int = 10,
        *,
        text: str | None = None,
        file: Files | None = None,
        item: str | None = None,
        classes: str | Iterable[str] | None = None,
        modality: str | None = None,
        scope: Scope = _EVERYTHING,
        after: str | Sequence[str] | None = None,
        vectors: Any = None,
        match: Matching | None = None,
        hamming: bool = False,
        previews: bool = False,
    ) -> list[Result]:
        """One result for each query. Ask by `classes`, by `item`, or by any of the other four inputs.

        Args:
            features: Rows like those of the training data: a matrix, a list of views, or either by modality.
            k: The most hits for each query.
            text: Words. They combine with `features` and `file` where those are other modalities.
            file: A picture, recording or text, or a source of features; or one for each view.
            item: The id of one of the owner's own items.
            classes: One class name or several.
            modality: Which of the owner's modalities the query is, where that is unclear.
            scope: Which items to rank.
            after: The `next` of the page before, for each query.
            vectors: The queries' vectors (n, d) under the detail model, or a file of them.
            match: "class", "content" or "both". The default is "both" wherever the query has content.
            hamming: Rank by the Hamming distance from the query's class code.
            previews: Ask each hit's owner for the title, link and text that it shares.
        """
        if not isinstance(k, Integral):
            raise HashfedError(f"k is {k!r}. Give a whole number.")
        check_search(1, k)
        encoded = any(part is not None for part in (features, vectors, text, file))
        names = [] if classes is None else texts(classes)
        if encoded + (item is not None) + bool(names) != 1:
            raise HashfedError(
                "Search by one of these: features, vectors, text or a file; an item; or class names."
            )
        encoder = QueryEncoder(self._folder, self._models, match, hamming or scope.radius is not None)
        if names:
            asked = encoder.by_classes(names)
        elif item is not None:
            asked = encoder.by_item(self._collection, str(item), modality)
        else:
            asked = encoder.by_input(self._input(features, vectors, text, file, modality, match != "content"))
        check_search(len(asked.weights.scale), k)
        query = query_in(scope, asked.weights, k, () if after is None else texts(after), asked.content)
        space = read_space(self._folder)
        results = results_of(query, self._link.search(query), space, scope.min_score, asked.warnings)
        return self._with_previews(results) if previews else results

    def add(
        self,
        ids: Iterable[str],
        features: Any = None,
        *,
        labels: Any = None,
        fields: Mapping[str, Iterable[str]] | None = None,
        modality: str | None = None,
        vectors: Any = None,
        files: Files | None = None,
        text: str | Iterable[str] | None = None,
    ) -> None:
        """Add items, or replace those with the same ids. Give `features`, `files`, `text` or `vectors`.

        Args:
            ids: One id for each row.
            features: Rows like those of the training data: a matrix, a list of views, or either by modality.
            labels: Each row's class or classes. A row that has one is coded from it, as after `label`.
            fields: For each name, one value a row.
            modality: The rows' modality, if the owner has several.
            vectors: The rows' vectors (n, d) under the detail model, where it is not to compute them.
            files: One picture, recording or text file for each row.
            text: One text for each row.
        """
        from hashfed_client.training.additions import add_rows

        keys = listed(ids)
        if any(given is None or given != given for given in keys):
            raise HashfedError("ids holds None or NaN. Give every item an id.")
        raw: list[Path | str] = [Path(file) for file in texts(files)] if files is not None else []
        raw = raw or ([] if text is None else [*texts(text)])
        rows = self._reader().items(texts(keys), features, vectors, raw, modality)
        given = {name: texts(values) for name, values in (fields or {}).items()}
        rows = replace(rows, labels=None if labels is None else self._labels(labels), fields=given)
        for name, values in {"labels": rows.labels, **given}.items():
            if values is not None and len(values) != len(rows):
                raise HashfedError(
                    f"{name} has {len(values):,} entries for {len(rows):,} rows. Give one for each."
                )
        add_rows(self._folder, self._models, self._collection, rows)
        deliver(self._folder, self._collection, self._link)

    def label(self, ids: str | Iterable[str], labels: Any, *, modality: str | None = None) -> list[ItemLabel]:
        """Set, correct or clear labels, and return those that changed. The items' codes change at once.

        Args:
            ids: One id or several.
            labels: For each id, its class or classes, or None to clear it; or one name or None for all.
            modality: Only in this modality; in every one if None.
        """
        keys = texts(ids)
        if labels is None or isinstance(labels, str | Integral):
            labels = [labels] * len(keys)
        elif isinstance(ids, str) and len(labels) != 1:
            labels = [labels]
        if len(matrix := self._labels(labels)) != len(keys):
            raise HashfedError(
                f"labels has {len(matrix):,} entries for {len(keys):,} ids. Give one for each."
            )
        return self._set_labels(
            [(key, modality, label) for key, label in zip(keys, labels_in(matrix), strict=True)]
        )

    def labels(self) -> list[ItemLabel]:
        """Every item's label, and where it came from."""
        from hashfed_client.labelling.editing import list_labels

        return list_labels(self._collection, read_space(self._folder))

    def import_labels(self, file: str | os.PathLike[str]) -> list[ItemLabel]:
        """Set all the labels in a table, or none, and return those that changed.

        Args:
            file: A table with the columns `id` and `label`, and perhaps `modality`. Blank labels are ignored.
        """
        from hashfed_client.labelling.files import read_label_file

        known = {item.id for item in self._collection.items()}
        return self._set_labels(
            read_label_file(Path(file), read_config(self._folder), read_space(self._folder), known)
        )

    def export_labels(self, file: str | os.PathLike[str]) -> None:
        """Write `labels` as a table that `import_labels` reads.

        Args:
            file: The CSV file to write or replace.
        """
        from hashfed_client.labelling.files import label_table

        write_atomically(file, label_table(self.labels()).csv().encode())

    def remove(self, ids: str | Iterable[str], modality: str | None = None) -> set[str]:
        """Remove items, and return the ids that were there.

        Args:
            ids: One id or several.
            modality: Only in this modality; in every one if None.
        """
        keys = texts(ids)
        with locked(self._folder.edit_lock), deleting_uploads(self._folder, self._collection, keys):
            removed = self._collection.remove(keys, modality)
        deliver(self._folder, self._collection, self._link)
        return removed

    def withdraw(self) -> None:
        """Remove every item. The owner stays a member, and can still search and add."""
        with locked(self._folder.edit_lock), deleting_uploads(self._folder, self._collection, None):
            self._collection.withdraw()
        deliver(self._folder, self._collection, self._link)

    def close(self) -> None:
        """Drop the connection to the broker."""
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _reader(self) -> "InputReader":
        # The readers take a second to import, which a search by class or by item need not pay.
        from hashfed_client.asking.inputs import InputReader

        return InputReader(self._folder, self._models)

    def _input(
        self,
        features: Any,
        vectors: Any,
        text: str | None,
        file: Files | None,
        modality: str | None,
        by_class: bool,
    ) -> "QueryInput":
        from hashfed_client.asking.inputs import QueryInput

        reader, given = self._reader(), QueryInput()
        if vectors is not None:
            given += reader.vectors(vectors, modality)
        if text is not None:
            given += reader.text(text, modality, for_encoder=by_class)
        if file is not None:
            given += reader.files(texts(file), modality, for_encoder=by_class)
        if features is not None:
            given += features if isinstance(features, QueryInput) else reader.features(features, modality)
        return given

    def _with_previews(self, results: list[Result]) -> list[Result]:
        sharing = {member.name for member in self._link.members() if member.previews}
        keys = list(
            {(h.owner, h.modality, h.id) for result in results for h in result.hits if h.owner in sharing}
        )
        requests = [pb.PreviewRequest(owner=o, modality=m, id=id, without_image=True) for o, m, id in keys]
        with ThreadPoolExecutor(_PREVIEWS_AT_ONCE) as pool:
            shown = dict(zip(keys, pool.map(self._link.preview, requests), strict=True))

        def filled(hit: Hit) -> Hit:
            one = shown.get((hit.owner, hit.modality, hit.id), pb.PreviewResponse())
            return replace(hit, title=one.title or None, link=one.link or None, text=one.text or None)

        absent = {key[0]: GAPS.get(one.gap, "no answer") for key, one in shown.items() if one.gap}
        notices = tuple(
            f"Some previews of {owner} are missing ({why})." for owner, why in sorted(absent.items())
        )
        return [replace(r, hits=list(map(filled, r.hits)), notices=r.notices + notices) for r in results]

    def _labels(self, labels: Any) -> Labels:
        config = read_config(self._folder)
        classes = read_space(self._folder).class_list.with_words(config.class_words)
        return label_matrix(labels, classes, first_class=config.first_class)

    def _set_labels(self, labels: Sequence[tuple[str, str | None, Label]]) -> list[ItemLabel]:
        from hashfed_client.labelling.editing import set_labels

        changed = set_labels(self._folder, self._models, self._collection, labels)
        deliver(self._folder, self._collection, self._link)
        return changed
