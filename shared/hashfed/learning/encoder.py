"""An owner's model from features to codes."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from hashfed.errors import HashfedError
from hashfed.learning.blending import blended, restore_blends
from hashfed.learning.checkpoint import Checkpoint, fit_key
from hashfed.learning.devices import cores_for_torch, enough_memory, resolve_device, seeded
from hashfed.learning.fitting import fit_mhns
from hashfed.learning.joint import fit_jointly
from hashfed.learning.matrices import all_views, as_features, chunks, matching, row_count
from hashfed.learning.mhn import MhnModel
from hashfed.learning.model import Job, Modalities, Model, nest, unnest
from hashfed.learning.recipes import Recipe, resolve_recipe
from hashfed.learning.report import TrainingReport
from hashfed.learning.settings import Training
from hashfed.learning.validation import assess, checked_labels, data_warnings, summary
from hashfed.space.codespace import CodeSpace, graded_or_refined
from hashfed.space.scoring import Codes, pack
from hashfed.storage import Format, PathLike

_FORMAT = Format("encoder", 2)


@dataclass(frozen=True)
class _TrainedModel:
    model: Model
    report: TrainingReport
    widths: dict[str, tuple[int, ...]]


class Encoder:
    """Learns to place one owner's items in a code space.

    Features are one matrix (dense, memory-mapped or sparse), a list of views of the same rows, or a dict
    from modality to either. A row of NaN lacks that view.

    Args:
        space: The federation's code space.
        recipe: `fast`, `paper`, `softmax`, a `Recipe`, or the `module:name` of one.
        training: Overrides for what the recipe would choose.
        model: `mhn` or `cmtm`. Without it, one view trains an MHN and several train CMTM.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        seed: The same seed, data and device give the same encoder.
    """

    def __init__(
        self,
        space: CodeSpace,
        *,
        recipe: str | Recipe = "fast",
        training: Training | None = None,
        model: Literal["mhn", "cmtm"] | None = None,
        device: str = "auto",
        seed: int = 0,
    ) -> None:
        if not isinstance(space, CodeSpace):
            raise HashfedError("space is not a CodeSpace. Make one with hashfed.CodeSpace.build(classes).")
        if not isinstance(training, Training | None):
            raise HashfedError("training is not a Training. Give one such as hashfed.Training(epochs=20).")
        if model not in (None, "mhn", "cmtm"):
            raise HashfedError(f"model is {model!r}. Use mhn or cmtm, or leave it out.")
        if not isinstance(seed, Integral) or not 0 <= seed < 2**63:
            raise HashfedError(f"seed is {seed!r}. Give a whole number from 0 to 2^63 - 1.")
        self._recipe: Recipe = resolve_recipe(recipe)
        if self._recipe.own or self._recipe.base == "softmax":
            if model == "cmtm":
                raise HashfedError("model cmtm has only the recipes fast and paper. Use one, or model mhn.")
            model = "mhn"
        self._space: CodeSpace = space
        self._training: Training = training or Training()
        self._model: str | None = model
        self._seed: int = int(seed)
        self._device: torch.device = resolve_device(device)
        self._result: _TrainedModel | None = None

    @property
    def space(self) -> CodeSpace:
        return self._space

    @property
    def report(self) -> TrainingReport:
        return self._trained.report

    @property
    def widths(self) -> dict[str, tuple[int, ...]]:
        """The columns of each view of each modality."""
        return dict(self._trained.widths)

    @property
    def trained_classes(self) -> NDArray[np.bool_]:
        """For each class, whether training had rows of it."""
        return self._trained.model.held

    @property
    def _trained(self) -> _TrainedModel:
        if self._result is None:
            raise HashfedError("This encoder is not trained. Call fit(features, labels) first.")
        return self._result

    def fit(
        self,
        features: Any,
        labels: Any,
        *,
        first_class: int | None = None,
        progress: Callable[[float], None] | None = None,
        checkpoint: PathLike | None = None,
    ) -> "Encoder":
        """Train, and return this encoder. `report` then says how it went.

        Args:
            features: The training rows.
            labels: A name, number, list, "a;b" or 0/1 row for each; None or NaN for an unlabelled one.
                The default recipe learns from unlabelled rows too.
            first_class: The number of the first class, 0 or 1, where the labels leave it unclear.
            progress: Called with the fraction that is done, from 0 to 1.
            checkpoint: A file from which a fit that was killed carries on, to the same result.
        """
        start = time.perf_counter()
        checked = as_features(features)
        truth = checked_labels(labels, self.space, row_count(checked), first_class)
        if not (rows := int(truth.any(axis=1).sum())):
            raise HashfedError("labels: no row has a label, so there is nothing to learn. Label some rows.")
        # A checkpoint holds only the networks, which are the same with a kernel classifier and without.
        of_networks = self._settings()
        del of_networks["training"]["kernel"]
        settings = (of_networks, self.space.fingerprint, self._device.type, list(checked))
        key = "" if checkpoint is None else fit_key(settings, [truth, *all_views(checked)])
        saved, hear = Checkpoint(checkpoint, key), progress or (lambda _: None)
        job = Job(checked, truth, self.space, self._training, self._device, self._seed, hear, saved)
        with seeded(self._seed, self._device):
            model: Model
            if self._model == "cmtm" or (self._model is None and len(all_views(checked)) > 1):
                from hashfed.learning.cmtm.model import fit_cmtm

                model, report, trials = fit_cmtm(job, self._recipe.base == "paper")
            elif self._recipe.joint_loss:
                model, report, trials = fit_jointly(job, self._recipe, self._w())
            else:
                model, report, trials = fit_mhns(job, self._recipe, self._w())
            if self._recipe == Recipe() and self._training.kernel:
                model, report, trials = blended(job, model, report, trials)
        scores = {
            name: assess(t.probabilities, truth[t.rows], self.space.classes) for name, t in trials.items()
        }
        report = replace(report, **summary(scores))
        report = replace(
            report,
            rows=rows,
            unlabelled=len(job.labels) - rows,
            seconds=time.perf_counter() - start,
            device=str(self._device),
            warnings=[*data_warnings(report, truth, self.space), *report.warnings],
        )
        self._result = _TrainedModel(model, report, _widths(checked))
        job.checkpoint.discard()
        job.progress(1.0)
        return self

    def _w(self) -> torch.Tensor:
        return torch.tensor(self.space.w, device=self._device)

    def _map(self, features: Any, convert: Callable[[Modalities], NDArray[Any]], row: NDArray[Any]) -> Any:
        """`convert` of each chunk of rows, gathered in an array of rows like `row`."""
        checked = matching(as_features(features), self._trained.widths)
        result = np.empty((row_count(checked), len(row)), row.dtype)
        parts = list(chunks(len(result), [row[None], self.space.w, *all_views(checked)]))
        # Setting the limit takes milliseconds, which a single query should not pay.
        cores = cores_for_torch() if len(parts) > 1 else nullcontext()
        with torch.inference_mode(), cores, enough_memory("Encoding", self._device):
            for rows in parts:
                result[rows] = convert({name: [v[rows] for v in views] for name, views in checked.items()})
        return result

    def _probabilities(self, chunk: Modalities) -> torch.Tensor:
        return _finite(self._trained.model.probabilities(chunk))

    def _codes(self, chunk: Modalities) -> Codes:
        model, space = self._trained.model, self.space
        if space.coding == "sign" and isinstance(model, MhnModel) and model.gives_g:
            return pack(_finite(model.outputs(chunk)).cpu().numpy())  # DCHN eq. 15
        probabilities = self._probabilities(chunk)
        if space.coding != "sign" and not probabilities.is_cpu:
            return graded_on_device(probabilities, space)
        return space.encode(probabilities.cpu().numpy())

    def probabilities(self, features: Any) -> NDArray[np.float32]:
        """Calibrated class probabilities (n, c) of the rows of `features`. Classes not trained on get 0."""
        row = np.empty(len(self.space.classes), np.float32)
        return np.asarray(self._map(features, lambda chunk: self._probabilities(chunk).cpu().numpy(), row))

    def encode(self, features: Any) -> Codes:
        """Codes (n, L/8) for the items in `features`, in `numpy.packbits` order."""
        return np.asarray(self._map(features, self._codes, np.empty(self.space.bits // 8, np.uint8)))

    def query(self, features: Any) -> NDArray[Any]:
        """Queries from `features`: float weights (n, L), or codes where the space scores by Hamming."""
        if self.space.scoring == "hamming":
            return self.encode(features)
        return self.space.weights(self.probabilities(features))

    def _settings(self) -> dict[str, Any]:
        return {
            "base": self._recipe.base,
            "own_network": self._recipe.network is not None,
            "own_loss": self._recipe.own_loss,
            "training": asdict(self._training),
            "model": self._model,
            "seed": self._seed,
        }

    def save(self, path: PathLike) -> None:
        """Write one file at `path` that holds the code space too, and loads on any device."""
        state, arrays = self._trained.model.state()
        header = {"state": state, "report": self.report.as_dict(), "widths": list(self.widths.items())}
        space = np.frombuffer(self.space.to_bytes(), np.uint8)
        _FORMAT.save(path, header | self._settings(), nest("model", arrays) | {"space": space})

    @classmethod
    def load(cls, path: PathLike, device: str = "auto", *, recipe: str | Recipe | None = None) -> "Encoder":
        """Read what `save` wrote to `path`, onto `device`.

        A file never names code to run, so an encoder with its own recipe needs that `recipe` again.
        """
        header, arrays = _FORMAT.load(path)
        given = Recipe() if recipe is None else resolve_recipe(recipe)
        try:
            own = (header["own_network"], header["own_loss"])
            if any(own) and own != (given.network is not None, given.own_loss):
                raise HashfedError(
                    f"{path} was trained with a recipe of your own, which the file does not hold. "
                    "Give the same one again: Encoder.load(path, recipe=...)."
                )
            encoder = cls(
                CodeSpace.from_bytes(arrays["space"].tobytes(), str(path)),
                recipe=replace(given if any(own) else Recipe(), base=header["base"]),
                training=Training(**header["training"]),
                model=header["model"],
                device=device,
                seed=header["seed"],
            )
            encoder._restore(header, unnest("model", arrays))
        except (LookupError, RuntimeError, TypeError, ValueError) as error:
            cause = "does not fit the recipe's network" if given.network else "is damaged"
            raise HashfedError(f"{path} holds an encoder that {cause}. Restore it or train again.") from error
        return encoder

    def _restore(self, header: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> None:
        report = TrainingReport.from_dict(header["report"])
        model: Model
        # Building a network draws its first weights, which must not move the caller's generator.
        with torch.random.fork_rng([]), enough_memory("Loading the encoder", self._device):
            if report.model == "cmtm":
                from hashfed.learning.cmtm.model import restore_cmtm

                model = restore_cmtm(header["state"], arrays, self._device)
            else:
                model = MhnModel.restore(header["state"], arrays, self._recipe, self._w())
        model = restore_blends(model, header["state"], arrays, self.space.multi_label)
        widths = {name: tuple(columns) for name, columns in header["widths"]}
        self._result = _TrainedModel(model, report, widths)


def assembled(
    space: CodeSpace, model: MhnModel, report: TrainingReport, features: Modalities, device: torch.device
) -> Encoder:
    """The encoder of `fast` networks that were trained by other means, as a cohort's are."""
    encoder = Encoder(space, model="mhn", device=str(device))
    encoder._result = _TrainedModel(model, report, _widths(features))
    return encoder


def _widths(features: Modalities) -> dict[str, tuple[int, ...]]:
    return {name: tuple(int(view.shape[1]) for view in views) for name, views in features.items()}


def graded_on_device(probabilities: torch.Tensor, space: CodeSpace) -> Codes:
    """What `space.encode` gives, worked out where the probabilities are."""
    q = torch.tensor(space.class_codes).to(probabilities)
    return pack(graded_or_refined(space, probabilities, q, torch).to(torch.int8).cpu().numpy())


def _finite(values: torch.Tensor) -> torch.Tensor:
    if not values.sum().isfinite():
        raise HashfedError(
            "features: the network's outputs are not finite for some rows. "
            "Check for values far larger than any in training."
        )
    return values
