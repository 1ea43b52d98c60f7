"""Graded codes: a code b whose decoding Qᵀb/L is near a target t keeps how sure the encoder was.

Q (L, c) holds one class code a column. These functions take numpy arrays or torch tensors alike, with
`xp` the module that they come from, so a GPU runs the very same steps.
"""

from types import ModuleType
from typing import Any

# Targets are rounded to this fraction of a decoding's step. All sums are then whole numbers, exact in
# float32, so a code depends neither on the device nor on the other rows of its batch.
_GRAIN = 16


def targets(probabilities: Any, labels_per_item: float) -> Any:
    """What the codes of items with these class probabilities (n, c) should decode to."""
    if labels_per_item > 1:
        return probabilities / labels_per_item**0.5
    return probabilities**0.5


def graded_signs(wanted: Any, q: Any, xp: ModuleType) -> Any:
    """Rows (n, L) of ±1 that locally minimise ‖Qᵀb/L - t‖², for float32 targets (n, c) and Q (L, c).

    Start from sgn(Qt) and flip the best bit until none helps. With the pull f = Q(Lt - Qᵀb), flipping
    bit j changes L² times the error by 4(b_j f_j + c).
    """
    bits, classes = q.shape
    gram = q @ q.T * _GRAIN
    pull = xp.round(wanted * (bits * _GRAIN)) @ q.T
    signs = xp.sign(pull + 0.5)
    pull -= signs @ gram
    rows = xp.arange(len(signs), device=signs.device)
    moving = signs[rows]
    for _ in range(bits):
        change = moving * pull
        bit = change.argmin(1)
        places = xp.arange(len(rows), device=signs.device)
        helps = places[change[places, bit] < -classes * _GRAIN]
        if not len(helps):
            break
        rows, bit, moving, pull = rows[helps], bit[helps], moving[helps], pull[helps]
        flipped = -signs[rows, bit]
        signs[rows, bit] = moving[places[: len(rows)], bit] = flipped
        pull -= 2 * flipped[:, None] * gram[bit]
    return signs
