"""Which network an MHN has, and which loss it learns by."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Literal, cast

from torch import Tensor, nn

from hashfed.errors import HashfedError, did_you_mean


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """One's own network, loss or both. Whatever is left out comes from `base`.

    Args:
        network: From the counts of columns and bits, a module that maps rows (n, d) to outputs g (n, L).
        loss: From outputs (n, L), 0/1 labels (n, c) and W (L, c), one number. Classes are scored by g @ W.
        joint_loss: The same from a dict of each modality's outputs, for the rows that have every modality.
            The modalities then train together. It is the whole loss, unless `loss` adds one for each.
        base: `fast`, `paper`, or `softmax`: the paper's baseline, a learned classifier with no use of W.
    """

    network: Callable[[int, int], nn.Module] | None = None
    loss: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None
    joint_loss: Callable[[Mapping[str, Tensor], Tensor, Tensor], Tensor] | None = None
    base: Literal["fast", "paper", "softmax"] = "fast"

    def __post_init__(self) -> None:
        if self.base not in _BASES:
            raise HashfedError(f"Recipe: base is {self.base!r}. Use one of {', '.join(_BASES)}.")
        if not all(part is None or callable(part) for part in (self.network, self.loss, self.joint_loss)):
            raise HashfedError(
                "Recipe: network and loss must be functions, or be left out; so must joint_loss."
            )
        if isinstance(self.network, nn.Module):
            raise HashfedError("Recipe: network must be a function of (columns, bits) that builds a module.")

    @property
    def own_loss(self) -> bool:
        return self.loss is not None or self.joint_loss is not None

    @property
    def own(self) -> bool:
        return self.network is not None or self.own_loss


_BASES = ("fast", "paper", "softmax")


def resolve_recipe(recipe: str | Recipe) -> Recipe:
    """A built-in recipe by name, or `module:name`, which is imported: it must be the caller's own word."""
    if isinstance(recipe, Recipe):
        return recipe
    if not isinstance(recipe, str) or (recipe not in _BASES and ":" not in recipe):
        raise HashfedError(
            f"recipe is {recipe!r}. Use {', '.join(_BASES)}, or module:name for a Recipe of your own."
            + did_you_mean(str(recipe), _BASES)
        )
    if recipe in _BASES:
        return Recipe(base=cast(Any, recipe))
    try:
        found = resolve_name(recipe)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise HashfedError(
            f"recipe {recipe!r} cannot be loaded: {error}. Check the name, and that Python finds the module."
        ) from error
    if not isinstance(found, Recipe):
        raise HashfedError(
            f"recipe {recipe!r} is not a Recipe. Wrap it: hashfed.Recipe(network=..., loss=...)."
        )
    return found
