"""The code space: all that the owners of a federation have in common."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from json import dumps
from numbers import Integral, Real
from types import ModuleType
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hashfed.errors import HashfedError
from hashfed.space import codebook, graded, refined, sham
from hashfed.space.labels import ClassList, label_matrix, typical_label_count
from hashfed.space.scoring import Codes, checked_codes, number_rows, pack, unpack
from hashfed.storage import Arrays, Format, PathLike, write_atomically

Start = Literal["separated", "random"]
Coding = Literal["graded", "refined", "sign"]
Scoring = Literal["weighted", "hamming"]

MAX_BITS = 1024
_FORMAT = Format("code space", 1)
# Small enough that a chunk's working arrays stay in the processor's cache.
_CHUNK_CELLS = 1 << 17


def _check_choice(name: str, value: object, choices: object) -> None:
    if value not in get_args(choices):
        raise HashfedError(f"{name} is {value!r}. Choose {' or '.join(map(repr, get_args(choices)))}.")


def _check_room(classes: int, bits: int) -> None:
    if not isinstance(bits, Integral) or bits % 8 or not 8 <= bits <= MAX_BITS:
        raise HashfedError(f"bits is {bits!r}. Choose a multiple of 8 from 8 to {MAX_BITS}.")
    if (needed := (classes - 1).bit_length()) > bits:
        raise HashfedError(
            f"{classes:,} classes cannot have distinct codes of {bits} bits: they need at least {needed}. "
            f"Build the code space with {-(-needed // 8) * 8} bits or more."
        )


@dataclass(frozen=True, eq=False, repr=False)
class CodeSpace:
    """SHAM's W (L, c), the classes, and the rules for coding and scoring. Make one with `build`."""

    w: NDArray[np.float32]
    class_list: ClassList
    labels_per_item: float
    coding: Coding
    scoring: Scoring
    _earlier: tuple[tuple[str, int], ...] = ()

    def __post_init__(self) -> None:
        _check_choice("coding", self.coding, Coding)
        _check_choice("scoring", self.scoring, Scoring)
        typical = self.labels_per_item
        if not isinstance(typical, Real) or not 1 <= typical <= len(self.classes):
            raise HashfedError(
                f"labels_per_item is {typical!r}. Give the typical count, from 1 to {len(self.classes)}."
            )
        object.__setattr__(self, "labels_per_item", float(typical))
        self.w.flags.writeable = False

    @classmethod
    def build(
        cls,
        classes: int | Sequence[str] | ClassList,
        bits: int = 64,
        seed: int = 0,
        *,
        labels: Any = None,
        labels_per_item: float | None = None,
        first_class: int | None = None,
        start: Start = "separated",
        coding: Coding = "graded",
        scoring: Scoring = "weighted",
    ) -> "CodeSpace":
        """Run SHAM for a count of classes or their names (DCHN_0), or with a few labels too (DCHN_m).

        Args:
            classes: The classes' names, or their count.
            bits: The length of a code: a multiple of 8, up to 1,024.
            seed: The same seed and arguments give the same code space.
            labels: A few labels, in any form that `Encoder.fit` takes. They shape W only from a random start.
            labels_per_item: How many labels a typical item has. Without it, the mean of `labels`, or 1.
            first_class: The number of the first class in `labels`, 0 or 1, where they leave it unclear.
            start: `separated` keeps class codes that lie far apart; `random` is as published.
            coding: `graded` keeps how sure an encoder was, and `refined` keeps it better, but owners
                on release 0.1.0 cannot read such a space; `sign` is as published.
            scoring: `weighted` searches with float weights; `hamming`, with codes, is as published.
        """
        _check_choice("start", start, Start)
        if not isinstance(seed, Integral) or seed < 0:
            raise HashfedError(f"seed is {seed!r}. Give a whole number, 0 or more.")
        if isinstance(classes, int):
            _check_room(classes, bits)
        class_list = ClassList.of(classes)
        _check_room(len(class_list), bits)
        known = label_matrix([] if labels is None else labels, class_list, first_class=first_class)
        known = known[known.any(axis=1)]
        if labels_per_item is None:
            labels_per_item = typical_label_count(known.sum(axis=1))
        rng = np.random.default_rng(seed)
        if start == "separated":
            codes = codebook.further_codes(np.empty((0, int(bits)), np.float32), len(class_list), rng)
            w = sham.sham_keeping(codes.T.astype(float))
        else:
            w = sham.sham(sham.random_start(bits, len(class_list), rng), known.astype(float))
            w = codebook.without_repeats(w, rng)
        return cls(w.astype(np.float32), class_list, labels_per_item, coding, scoring)

    @property
    def bits(self) -> int:
        return len(self.w)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.class_list.names

    @property
    def numbered(self) -> bool:
        """Whether it was built from a bare count."""
        return self.class_list.numbered

    @property
    def multi_label(self) -> bool:
        return self.labels_per_item > 1

    @cached_property
    def class_codes(self) -> NDArray[np.int8]:
        """Q = sgn(W): one code of ±1 a column."""
        codes = np.where(self.w >= 0, 1, -1).astype(np.int8)
        codes.flags.writeable = False
        return codes

    @cached_property
    def _q(self) -> NDArray[np.float32]:
        return self.class_codes.astype(np.float32)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything in this revision."""
        header = dumps(self._header(), sort_keys=True).encode()
        return sha256(header + self.w.astype("<f4").tobytes()).hexdigest()

    @property
    def revision(self) -> int:
        return len(self._earlier) + 1

    @property
    def revisions(self) -> Mapping[str, int]:
        """The class count of this and every earlier revision, by fingerprint, oldest first."""
        return {**dict(self._earlier), self.fingerprint: len(self.classes)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CodeSpace) and other.fingerprint == self.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return (
            f"<CodeSpace {self.fingerprint[:12]}: {len(self.classes)} classes, {self.bits} bits, "
            f"revision {self.revision}>"
        )

    def _probabilities(self, values: ArrayLike) -> NDArray[Any]:
        rows = number_rows(values, "probabilities")
        if rows.shape[1] != len(self.classes):
            raise HashfedError(
                f"probabilities have {rows.shape[1]} columns, but the code space has {len(self.classes)} "
                "classes. Give one column for each class."
            )
        if len(rows) and not (rows.min() >= 0 and rows.max() <= 1.001):
            raise HashfedError(
                f"probabilities run from {rows.min()} to {rows.max()}. Give numbers from 0 to 1."
            )
        return rows

    def _codes(self, probabilities: NDArray[Any]) -> Codes:
        codes = np.empty((len(probabilities), self.bits // 8), np.uint8)
        step = max(256, _CHUNK_CELLS // max(self.w.shape))
        for start in range(0, len(codes), step):
            chunk = probabilities[start : start + step].astype(np.float32)
            if self.coding == "sign":
                codes[start : start + step] = pack(chunk.astype(float) @ self.w.T)
            else:
                codes[start : start + step] = pack(graded_or_refined(self, chunk, self._q, np))
        return codes

    def encode(self, probabilities: ArrayLike) -> Codes:
        """Codes (n, L/8) for items with these class `probabilities` (n, c): by the space's coding."""
        return self._codes(self._probabilities(probabilities))

    def encode_labels(self, labels: Any, *, first_class: int | None = None) -> Codes:
        """Codes for items with known `labels`, given as to `Encoder.fit`. Sign coding is DCHN eq. 9."""
        matrix = label_matrix(labels, self.class_list, first_class=first_class)
        if not (labelled := matrix.any(axis=1)).all():
            raise HashfedError(f"labels: row {labelled.argmin()} has no label. Code it with an encoder.")
        return self._codes(matrix)

    def weights(self, probabilities: ArrayLike) -> NDArray[np.float32]:
        """Query weights (n, L) for class `probabilities` (n, c). A code b then scores weights . b / L."""
        emphases = graded.emphases(self._probabilities(probabilities).astype(float), self.labels_per_item)
        return np.asarray(emphases @ self._q.T, np.float32)

    def decode(self, codes: ArrayLike) -> NDArray[np.float32]:
        """Qᵀb/L (n, c): how strongly each of `codes` points at each class, from -1 to 1."""
        return unpack(checked_codes(codes, self.bits)) @ self._q / np.float32(self.bits)

    def _revised(self, w: NDArray[np.float32], class_list: ClassList) -> "CodeSpace":
        return replace(self, w=w, class_list=class_list, _earlier=tuple(self.revisions.items()))

    def add_classes(self, names: str | Iterable[str]) -> "CodeSpace":
        """The next revision, with the classes `names` at the end. No existing codeword moves."""
        added = tuple(str(name).strip() for name in ([names] if isinstance(names, str) else names))
        if not added:
            raise HashfedError("There are no classes to add. Give at least one name.")
        old = self.class_list
        _check_room(len(old) + len(added), self.bits)
        class_list = replace(old, names=old.names + added, former_counts=(*old.former_counts, len(old)))
        codes = codebook.further_codes(self._q.T, len(added), np.random.default_rng(len(old)))
        return self._revised(np.hstack([self.w, np.abs(self.w).mean() * codes.T]), class_list)

    def rename_class(self, old: str, new: str) -> "CodeSpace":
        """The next revision, in which class `old` is named `new`. Labels may still use the old name."""
        position = self.class_list.position(str(old))
        names = list(self.classes)
        former, names[position] = names[position], str(new).strip()
        if former == names[position]:
            raise HashfedError(f"The class is already named {former!r}. Give a different name.")
        former_names = (*self.class_list.former_names, (former, position))
        return self._revised(self.w, replace(self.class_list, names=tuple(names), former_names=former_names))

    def _header(self) -> dict[str, Any]:
        return {
            "classes": self.classes,
            "numbered": self.numbered,
            "former_names": self.class_list.former_names,
            "labels_per_item": self.labels_per_item,
            "coding": self.coding,
            "scoring": self.scoring,
            "earlier": self._earlier,
        }

    def to_bytes(self) -> bytes:
        return _FORMAT.pack({**self._header(), "fingerprint": self.fingerprint}, {"w": self.w})

    def save(self, path: PathLike) -> None:
        """Write one file at `path`."""
        write_atomically(path, self.to_bytes())

    @classmethod
    def from_bytes(cls, content: bytes, origin: str = "The content") -> "CodeSpace":
        """The code space in `content`, which need not be trusted. `origin` names it in errors."""
        return cls._restore(*_FORMAT.unpack(content, origin), origin)

    @classmethod
    def load(cls, path: PathLike) -> "CodeSpace":
        """Read what `save` wrote to `path`."""
        return cls._restore(*_FORMAT.load(path), str(path))

    @classmethod
    def _restore(cls, header: dict[str, Any], arrays: Arrays, origin: str) -> "CodeSpace":
        try:
            w, names = arrays["w"], tuple(map(str, header["classes"]))
            earlier = tuple((str(fingerprint), int(count)) for fingerprint, count in header["earlier"])
            former_names = tuple((str(name), int(position)) for name, position in header["former_names"])
            counts = tuple(sorted({count for _, count in earlier} - {len(names)}))
            class_list = ClassList(names, bool(header["numbered"]), former_names, counts)
            space = cls(
                w, class_list, header["labels_per_item"], header["coding"], header["scoring"], earlier
            )
            _check_room(len(names), len(w))
            if not (
                w.dtype == np.float32
                and w.shape[1:] == (len(names),)
                and np.isfinite(w).all()
                and all(0 < count < len(names) for count in counts)
                and all(0 <= position < len(names) for _, position in former_names)
                and space.fingerprint == header["fingerprint"]
            ):
                raise ValueError("its parts do not agree")
        except (HashfedError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise HashfedError(f"{origin} holds a damaged code space. Get a fresh copy of it.") from error
        return space


def graded_or_refined(space: CodeSpace, probabilities: Any, q: Any, xp: ModuleType) -> Any:
    """Codes as rows of ±1. The probabilities and Q are numpy arrays or torch tensors, as `xp` is."""
    hamming = space.scoring == "hamming"
    if space.coding == "refined":
        return refined.refined_signs(probabilities, q, space.labels_per_item, hamming, xp)
    return graded.graded_signs(graded.targets(probabilities, space.labels_per_item, hamming), q, xp)
