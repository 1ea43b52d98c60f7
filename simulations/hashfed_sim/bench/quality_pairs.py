"""Two views of a data set, as two owners that search each other. Held-out rows are the queries."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hashfed import CodeSpace, Encoder, evaluate
from hashfed_sim.bench import datasets
from hashfed_sim.bench.datasets import Dataset
from hashfed_sim.bench.options import BenchOptions

ByView = dict[str, NDArray[Any]]
Reader = Callable[[Path], Dataset]

_VIEWS: dict[Reader, tuple[str, str]] = {
    datasets.wiki: ("sift", "lda"),
    datasets.scene15: ("X.0", "X.1"),
    datasets.mfeat: ("pix", "fou"),
    datasets.pascal: ("image", "caption"),
    datasets.mirflickr: ("even", "odd"),
}
_QUICK_ROWS = 300


class ViewPair(Dataset):
    @classmethod
    def load(cls, read: Reader, options: BenchOptions, most_rows: int | None = None) -> "ViewPair":
        data = read(options.data)
        size = _QUICK_ROWS if options.quick else most_rows
        rows = np.sort(np.random.default_rng(0).permutation(len(data.labels))[:size])
        views = {view: data.views[view][rows] for view in _VIEWS[read]}
        return cls(data.name, views, data.labels[rows], data.held_out[rows], data.prompts)

    @property
    def directions(self) -> list[tuple[str, str]]:
        """The queries' view and the items' view, each way round."""
        first, second = self.views
        return [(first, second), (second, first)]

    def fit(self, untrained: Callable[[], Encoder]) -> dict[str, Encoder]:
        return {view: untrained().fit(self.train(view), self.train_labels) for view in self.views}

    def encoded_maps(self, encoders: dict[str, Encoder], held_out: bool) -> list[float]:
        """MAP in each direction, where the encoders code the held-out or the training rows as items."""
        rows = self.held_out == held_out
        items = {view: encoder.encode(self.views[view][rows]) for view, encoder in encoders.items()}
        return self._maps(self._queries(encoders), items, self.labels[rows])

    def labelled_maps(self, encoders: dict[str, Encoder]) -> list[float]:
        """The same, where the items are the training rows, coded from their labels."""
        items = {view: encoder.space.encode_labels(self.train_labels) for view, encoder in encoders.items()}
        return self._maps(self._queries(encoders), items, self.train_labels)

    def _queries(self, encoders: dict[str, Encoder]) -> ByView:
        return {view: encoder.query(self.test(view)) for view, encoder in encoders.items()}

    def _maps(self, queries: ByView, items: ByView, item_labels: NDArray[np.bool_]) -> list[float]:
        return [evaluate(queries[a], items[b], self.test_labels, item_labels).map for a, b in self.directions]

    def coded_map(self, space: CodeSpace, probabilities: ByView) -> float:
        """The mean MAP of held-out rows with these probabilities, as queries and as items."""
        items = {view: space.encode(p) for view, p in probabilities.items()}
        weights = {view: space.weights(p) for view, p in probabilities.items()}
        queries = items if space.scoring == "hamming" else weights
        return float(np.mean(self._maps(queries, items, self.test_labels)))


def seeds(options: BenchOptions, count: int = 3) -> range:
    return range(1 if options.quick else count)


def code_lengths(options: BenchOptions) -> tuple[int, ...]:
    return (16, 64) if options.quick else (16, 32, 64, 128)
