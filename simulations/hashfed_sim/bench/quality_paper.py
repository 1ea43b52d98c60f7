"""The DCHN paper's experiments, by its protocol but on a narrower network."""

from dataclasses import dataclass

import numpy as np

from hashfed import CodeSpace, Encoder, Training
from hashfed.tables import Table
from hashfed_sim.bench import datasets
from hashfed_sim.bench.options import BenchOptions, say
from hashfed_sim.bench.quality_pairs import ViewPair, code_lengths, seeds

_WIDTH, _EPOCHS, _RATE, _MOST_ROWS = 256, 30, 0.001, 3000
_NOTE = (
    f"A narrower network than the paper's: layers of {_WIDTH}, not 4,096, for {_EPOCHS} epochs at a rate of "
    f"{_RATE}; {_MOST_ROWS:,} rows of MIRFlickr. Otherwise its protocol: random start, sign codes, Hamming "
    "scoring, and training rows as items, coded by the network. MAP is the mean of both directions, then "
    "the mean and standard deviation over seeds."
)


@dataclass(frozen=True)
class _Experiment:
    bits: int = 64
    labels: int = 0
    beta: float = 0.01
    recipe: str = "paper"


class PaperExperiments:
    def __init__(self, options: BenchOptions) -> None:
        self._options = options
        self._pairs = [
            ViewPair.load(read, options, _MOST_ROWS) for read in (datasets.wiki, datasets.mirflickr)
        ]
        self._results: dict[_Experiment, list[float]] = {}

    def _map(self, pair: ViewPair, run: _Experiment, seed: int) -> float:
        known = pair.train_labels
        space = CodeSpace.build(
            known.shape[1],
            run.bits,
            seed,
            labels=np.random.default_rng(seed).permutation(known)[: run.labels],
            labels_per_item=known.sum(axis=1).mean(),
            start="random",
            coding="sign",
            scoring="hamming",
        )
        epochs = 1 if self._options.quick else _EPOCHS
        training = Training(epochs=epochs, beta=run.beta, width=_WIDTH, learning_rate=_RATE)
        encoders = pair.fit(lambda: Encoder(space, recipe=run.recipe, training=training, seed=seed))
        return float(np.mean(pair.encoded_maps(encoders, held_out=False)))

    def _table(self, title: str, runs: dict[str, _Experiment]) -> Table:
        columns = [name for pair in self._pairs for name in (pair.name, f"{pair.name} ±")]
        table = Table(title, ["Method", *columns], note=_NOTE)
        for name, run in runs.items():
            if run not in self._results:
                say(f"Training {name}")
                maps = [[self._map(pair, run, seed) for seed in seeds(self._options)] for pair in self._pairs]
                self._results[run] = [float(of(each)) for each in maps for of in (np.mean, np.std)]
            table.add(name, *self._results[run])
        return table

    def labels(self) -> Table:
        runs = {f"DCHN_{m}": _Experiment(labels=m) for m in (0, 10, 100, 1000)}
        return self._table("SHAM from the class count alone, and with m labels, at 64 bits", runs)

    def baseline(self) -> Table:
        runs = {}
        for bits in code_lengths(self._options):
            runs[f"DCHN_0, {bits} bits"] = _Experiment(bits)
            runs[f"Softmax, {bits} bits"] = _Experiment(bits, beta=0, recipe="softmax")
        return self._table("DCHN against the softmax baseline, which has no SHAM", runs)

    def beta(self) -> Table:
        runs = {f"β = {beta}": _Experiment(beta=beta) for beta in (0, 0.001, 0.01, 0.1, 0.5, 1)}
        return self._table("Reconstruction alone (β = 0) to likelihood alone (β = 1), at 64 bits", runs)
