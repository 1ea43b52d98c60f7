"""Search across media held by different organisations, through one binary code space."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hashfed.errors import HashfedError
    from hashfed.learning.cmtm import CMTM
    from hashfed.learning.encoder import Encoder
    from hashfed.learning.recipes import Recipe
    from hashfed.learning.settings import Training
    from hashfed.metrics import evaluate
    from hashfed.search.index import Index
    from hashfed.space.codespace import CodeSpace

__all__ = ["CMTM", "CodeSpace", "Encoder", "HashfedError", "Index", "Recipe", "Training", "evaluate"]

# Flower reads these when it is first imported. Nothing in hashfed calls home.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
# gRPC's core otherwise prints every failed handshake, beside the explanation that hashfed gives.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

# Loaded on first use, so that the command line starts at once and the server never loads torch.
_HOMES = {
    "CMTM": "learning.cmtm",
    "CodeSpace": "space.codespace",
    "Encoder": "learning.encoder",
    "HashfedError": "errors",
    "Index": "search.index",
    "Recipe": "learning.recipes",
    "Training": "learning.settings",
    "evaluate": "metrics",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'hashfed' has no attribute {name!r}")
    return getattr(import_module(f"hashfed.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
