"""What is sent for a search: class weights, and content queries where the detail model has a say."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hashfed.detail.query import ContentQuery
from hashfed.errors import HashfedError
from hashfed.items import stacked
from hashfed.query import ClassWeights, Matching
from hashfed.space.revisions import with_classes
from hashfed_client.asking.blending import blended
from hashfed_client.detail.vectors import Vectors, vectors_of
from hashfed_client.folder import OwnerFolder
from hashfed_client.settings import read_config
from hashfed_client.store.collection import Collection
from hashfed_client.store.space import read_space
from hashfed_client.training.coding import Coder, label_of, label_rows
from hashfed_client.training.familiarity import sample_file, unfamiliar
from hashfed_client.training.models import OwnerModels

if TYPE_CHECKING:
    from hashfed_client.asking.inputs import QueryInput

_UNFAMILIAR = "The query resembles none of this owner's training rows, so its classes are only a guess."


class EncodedQueries(NamedTuple):
    weights: ClassWeights
    content: Sequence[ContentQuery] = ()
    warnings: Sequence[str] = ()
    """Empty, or else one for each query, which may be blank."""


class QueryEncoder:
    """`match` is None for the default. With `as_code`, the class part is a code, for Hamming distances."""

    def __init__(
        self, folder: OwnerFolder, models: OwnerModels, match: Matching | None, as_code: bool
    ) -> None:
        if match not in (None, "class", "content", "both"):
            raise HashfedError(f"match is {match!r}. Choose 'class', 'content' or 'both'.")
        if as_code and match in ("content", "both"):
            raise HashfedError("A Hamming distance is between class codes. Leave it out, or match by class.")
        self._folder, self._models, self._space = folder, models, read_space(folder)
        self._match, self._as_code = "class" if as_code else match, as_code
        if match in ("content", "both") and not models.details():
            is_set = read_config(folder).detail
            fix = "Let `hashfed owner run` get ready" if is_set else f"Set `detail` in {folder.config_file}"
            raise HashfedError(
                f"This owner has no detail model yet, so it cannot match by content. {fix}, or match by "
                "class."
            )

    def by_classes(self, names: Sequence[str]) -> EncodedQueries:
        label = {self._space.class_list.position(name, "The search") for name in names}
        return self._with_content(self._weights(label_rows([tuple(label)], self._space)), None, "")

    def by_item(self, collection: Collection, item_id: str, modality: str | None) -> EncodedQueries:
        """From what the item keeps, so neither the encoder nor the model is loaded."""
        if not (items := collection.find(item_id)):
            example = "".join(f"; one of its ids is {item.id!r}" for item in collection.items(0, 1))
            raise HashfedError(f"This owner has no item {item_id!r}. Check the id{example}.")
        found = [item for item in items if modality in (None, item.modality)]
        if len(found) != 1:
            raise HashfedError(
                f"Item {item_id!r} is listed as {' and '.join(item.modality for item in items)}. "
                f"Say which modality is meant, as in --as {items[0].modality}."
            )
        item, space, details = found[0], self._space, self._models.details()
        coder = Coder(space, details)
        ((_, has_vector),) = coder.alike(found)
        label = label_rows([label_of(item, space)], space)
        p = label if item.by_label else coder.probabilities(found, has_vector)
        if p is None or self._as_code or space.scoring == "hamming":
            weights = ClassWeights.of(space, stacked([item.code]), with_classes(space, item.classes))
        else:
            weights = self._weights(p)
        if not (details and has_vector):
            return self._with_content(weights, None, "")
        knows_classes = p is not None or self._models.trained() is not None
        kind = details.record.modalities[item.modality].kind
        return self._with_content(weights if knows_classes else None, vectors_of(found), kind)

    def by_input(self, given: "QueryInput") -> EncodedQueries:
        if given.words is not None:
            return self._together(self.by_input(replace(given, words=None)), self.by_input(given.words))
        if self._match == "content":
            return self._with_content(None, given.vectors, given.kind)
        details, p = self._models.details(), None
        modality = details.modality_of(given.part) if details else None
        classifier = details.classifier(modality) if details and given.vectors is not None else None
        by_names = details and classifier and details.replaces_encoder(modality)
        encoder = self._models.encoder() if given.views and not by_names else None
        if details and classifier and given.vectors is not None:
            if not encoder and given.kind == "text" and classifier.ridge is None:
                p = classifier.text_probabilities(given.vectors)
            else:
                learned = encoder.probabilities(given.views) if encoder else None
                p = details.probabilities(modality, given.vectors, learned)
        weights = None if p is None else self._weights(p)
        if weights is None and encoder:
            rows = encoder.encode(given.views) if self._as_code else encoder.query(given.views)
            weights = ClassWeights.of(encoder.space, rows)
        made = self._with_content(weights, given.vectors, given.kind)
        if made.content or not (encoder and (trained := self._models.trained())):
            return made
        strange = unfamiliar(sample_file(self._folder.state / trained.file), given.views)
        return made._replace(warnings=[_UNFAMILIAR * one for one in strange.tolist()])

    def _together(self, file: EncodedQueries, words: EncodedQueries) -> EncodedQueries:
        weights = file.weights
        if not weights.hamming and weights.revision == words.weights.revision:
            weights = ClassWeights.of(self._space, (weights.rows + words.weights.rows) / 2, weights.revision)
        if not file.content:
            return EncodedQueries(weights)
        content, by_class = blended(file.content[0], words.content[0]), file.content[0].class_factor
        return EncodedQueries(
            weights, [content.with_classes(float(weights.scale[0])) if by_class else content]
        )

    def _weights(self, probabilities: NDArray[Any]) -> ClassWeights:
        space = self._space
        p = np.pad(probabilities, ((0, 0), (0, len(space.classes) - probabilities.shape[1])))
        as_code = self._as_code or space.scoring == "hamming"
        return ClassWeights.of(space, space.encode(p) if as_code else space.weights(p))

    def _with_content(
        self, weights: ClassWeights | None, vectors: Vectors | None, kind: str
    ) -> EncodedQueries:
        """Without `weights`, nothing is known of the classes. Under `match: content`, none is sent."""
        details = self._models.details()
        if vectors is None or details is None or self._match == "class":
            if self._match == "content":
                raise HashfedError(
                    "This query has no content to match by. Give words, a picture, vectors or an item that "
                    "the detail model has read, or match by class."
                )
            if weights is None:
                raise HashfedError(
                    "This owner cannot tell the query's classes, since its detail model does not read "
                    "their names. Match by content, or search by class names."
                )
            return EncodedQueries(weights)
        content = [details.reference.query(vector, kind) for vector in vectors]
        if weights is None or self._match == "content":
            return EncodedQueries(
                ClassWeights.of(self._space, np.zeros((len(content), self._space.bits))), content
            )
        if len(content) != len(weights.scale):
            raise HashfedError(
                f"There are {len(content):,} vectors for {len(weights.scale):,} queries. Give one for each."
            )
        return EncodedQueries(weights, list(map(ContentQuery.with_classes, content, weights.scale.tolist())))
