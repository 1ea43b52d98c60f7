"""A cohort that trains by one of Flower's strategies, or by the user's own."""

import inspect
import logging
import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord
from flwr.serverapp import strategy as stock
from flwr.serverapp.strategy import FedAvg, Strategy

from hashfed.config.cohort import SimulatedCohort
from hashfed.data.rows import LoadedBlock
from hashfed.errors import HashfedError, did_you_mean
from hashfed.learning.calibration import Calibration
from hashfed.learning.devices import resolve_device, seeded
from hashfed.learning.encoder import Encoder, assembled
from hashfed.learning.loader import Loader
from hashfed.learning.loop import outputs_of
from hashfed.learning.matrices import any_present
from hashfed.learning.mhn import Mhn, MhnModel
from hashfed.learning.recipes import resolve_recipe
from hashfed.learning.report import TrainingReport
from hashfed.learning.scaling import Scaling
from hashfed.learning.tuning import best_scaling
from hashfed.space.codespace import CodeSpace
from hashfed_sim.methods.alone import joined, shared_reports
from hashfed_sim.methods.local import TOO_FAST, LocalTraining, SharedSettings
from hashfed_sim.methods.outputs import Learned, ScoredRows, Stage, is_stage
from hashfed_sim.runtimes.engine import Engine
from hashfed_sim.runtimes.work import WorkGrid
from hashfed_sim.simulation.members import Member, labels_of

_STOCK = (
    *("FedAvg", "FedProx", "FedAdam", "FedAdagrad", "FedYogi", "FedAvgM"),
    *("FedMedian", "FedTrimmedAvg", "Krum", "MultiKrum"),
)
# With Flower's defaults FedProx is FedAvg, and the adaptive strategies' steps are too long for an MHN.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "FedProx": {"proximal_mu": 0.01},
    **{name: {"eta": 0.01} for name in ("FedAdam", "FedAdagrad", "FedYogi")},
}
_LEAST_NODES = ("min_train_nodes", "min_evaluate_nodes", "min_available_nodes")
_CALIBRATION_ROWS = 5_000


@contextmanager
def _quietly() -> Iterator[None]:
    """Flower logs a dozen lines a round."""
    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _maker(name: str, base: str) -> tuple[Callable[..., object], dict[str, Any]]:
    """What builds the strategy, and the options that it has unless others are given."""
    if known := next((one for one in _STOCK if one.casefold() == name.casefold()), None):
        return getattr(stock, known), _DEFAULTS.get(known, {})
    if ":" not in name:
        hint = did_you_mean(name, _STOCK) or f" Use {', '.join(_STOCK)}, or module:name for your own."
        raise HashfedError(f"there is no strategy {name!r}.{hint}")
    if base not in sys.path:
        sys.path.append(base)
    try:
        return resolve_name(name), {}
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise HashfedError(
            f"strategy {name!r} cannot be loaded: {error}. Check the name, and put the module beside the "
            "file."
        ) from error


def _check_options(cohort: SimulatedCohort, make: Callable[..., object]) -> None:
    parameters = inspect.signature(make).parameters
    takes_any = any(one.kind == one.VAR_KEYWORD for one in parameters.values())
    for key, value in cohort.options.items():
        if key not in parameters and not takes_any:
            hint = did_you_mean(key, parameters) or f" It has {', '.join(parameters) or 'none'}."
            raise HashfedError(f"{cohort.strategy} has no option {key!r}.{hint}")
        is_number = key in parameters and type(parameters[key].default) in (int, float)
        is_stock = make.__module__.startswith("flwr.")
        if is_number and (isinstance(value, str) or not np.isfinite(value) or (is_stock and value < 0)):
            raise HashfedError(f"options.{key} is {value!r}. Give a number{', 0 or more' * is_stock}.")


def strategy_of(cohort: SimulatedCohort, base: str, nodes: int) -> Strategy:
    """A new strategy, for so many members with labelled rows. `base` may hold the user's module."""
    make, defaults = _maker(cohort.strategy or "", base)
    if not callable(make):
        raise HashfedError(f"strategy {cohort.strategy!r} is not a class or a function. Name one.")
    _check_options(cohort, make)
    try:
        with _quietly():
            strategy = make(**defaults | cohort.options)
    except (TypeError, ValueError) as error:
        raise HashfedError(f"{cohort.strategy} cannot be built: {error}. Check `options`.") from error
    if not isinstance(strategy, Strategy):
        raise HashfedError(
            f"{cohort.strategy} is not a flwr.serverapp.strategy.Strategy. Derive it from one."
        )
    sampler = strategy
    while not isinstance(sampler, FedAvg) and isinstance(getattr(sampler, "strategy", None), Strategy):
        # Flower's strategies for differential privacy wrap another.
        sampler = vars(sampler)["strategy"]
    if not isinstance(sampler, FedAvg):
        if cohort.fraction < 1:
            raise HashfedError(
                f"{cohort.strategy} is not a FedAvg, and chooses its own members. Remove `fraction`."
            )
        return strategy
    if cohort.fraction < 1:
        # Flower rounds down, and 0.29 × 100 is just under 29.
        sampler.fraction_train = min(1, cohort.fraction + 1e-9)
    if not 0 < sampler.fraction_train <= 1:
        raise HashfedError(
            f"fraction_train is {sampler.fraction_train}. Use `fraction`, above 0 and up to 1."
        )
    if "fraction_evaluate" not in cohort.options:
        sampler.fraction_evaluate = 0
    for key in _LEAST_NODES:
        if key not in cohort.options:
            setattr(sampler, key, 1)
    if max(sampler.fraction_evaluate * nodes, *(getattr(sampler, key) for key in _LEAST_NODES)) > nodes:
        raise HashfedError(
            f"its `options` ask for more than the {nodes:,} members that have labelled rows, so it would "
            "wait for ever. Lower them."
        )
    return strategy


@contextmanager
def _repeatably(seed: int) -> Iterator[None]:
    """Strategies draw members, and noise, from the process's own generators."""
    states = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([]):
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def _encoder(shared: SharedSettings, arrays: ArrayRecord, pooled: LoadedBlock) -> Encoder:
    """Class scores that a loss did not train as logits have no scale, so the training rows calibrate them."""
    device, multi_label, mhns = resolve_device(shared.device), shared.space.multi_label, {}
    with torch.random.fork_rng([]):
        network = shared.network(arrays).eval()
    for name, part in network.parts.items():
        views, scalings = pooled.features[name], shared.scalings[name]
        labels = labels_of(pooled, 0) & any_present(views)[:, None]
        held = np.asarray(labels.any(axis=0))
        slope, offset = np.array(1.0), np.array(0.0) if multi_label else None
        if shared.recipe.own_loss or shared.recipe.base == "paper":
            rows = np.flatnonzero(labels.any(axis=1))
            loader = Loader(views, scalings, labels, rows[:: 1 + len(rows) // _CALIBRATION_ROWS], device)
            found = Calibration.fit(
                part.scores(outputs_of(part, loader)), labels[loader.rows], held, multi_label
            )
            slope, offset = found.slope, found.offset
        mhns[name] = Mhn(scalings, [part], Calibration(slope / shared.cohort.temperature, held, offset))
    report = TrainingReport(model="mhn", epochs=0, score=None, chance=None)
    return assembled(shared.space, MhnModel(mhns), report, pooled.features, device)


def train_by_strategy(
    cohort: SimulatedCohort, members: Sequence[Member], space: CodeSpace, engine: Engine
) -> Learned:
    """The input's scaling comes from the pooled rows. A member without labelled rows only gets the result."""
    start, config = time.perf_counter(), members[0].config
    taught = {member.name: member.train for member in members if member.train and member.has_encoder}
    pooled, recipe = joined(list(taught.values()), len(space.classes)), resolve_recipe(config.recipe)
    labels = labels_of(pooled, 0)
    rows, is_fast = np.flatnonzero(labels.any(axis=1)), recipe.base == "fast"
    scalings = {
        name: [
            best_scaling(v, labels, rows, space.multi_label) if is_fast else Scaling.identity(v)
            for v in views
        ]
        for name, views in pooled.features.items()
    }
    beta = 0.01 * (recipe.base == "paper") if config.training.beta is None else config.training.beta
    shared = SharedSettings(
        cohort=cohort, recipe=recipe, beta=beta, space=space, scalings=scalings, device=config.device
    )
    with seeded(cohort.seed, resolve_device(config.device)):
        network = shared.network()
        network.adapt(labels, space.multi_label)
    grid = WorkGrid(
        {name: LocalTraining(shared, own.features, labels_of(own, 0)) for name, own in taught.items()}, engine
    )
    scored, stages = ScoredRows(members, space), []

    def note(number: int, arrays: ArrayRecord) -> None:
        if is_stage(number) or number == cohort.rounds:
            try:
                outputs = scored.outputs(_encoder(shared, arrays, pooled))
            except HashfedError as error:
                raise HashfedError(
                    f"The network's outputs overflow after round {number}. {TOO_FAST}"
                ) from error
            stages.append(Stage(number, sum(grid.sent.values()), outputs))

    with _quietly(), _repeatably(cohort.seed):
        strategy = strategy_of(cohort, config.base, len(taught))
        result = strategy.start(grid, ArrayRecord(network.state_dict()), cohort.rounds, evaluate_fn=note)
    losses = [one.get("train_loss") for one in result.train_metrics_clientapp.values()]
    report = TrainingReport(
        model="mhn",
        epochs=cohort.rounds,
        score=None,
        chance=None,
        losses=[loss for loss in losses if isinstance(loss, float)],
        seconds=time.perf_counter() - start,
        device=str(resolve_device(config.device)),
    )
    sent = {name: {"model weights": size} for name, size in grid.sent.items()}
    return Learned(stages[-1].outputs, shared_reports(report, cohort.name, members), sent, stages)
