import numpy as np
import pytest

from hashfed.config.blocks import Block
from hashfed.config.loading import parse
from hashfed.data.blocks import load_block
from hashfed.data.classes import read_classes
from hashfed.errors import HashfedError


@pytest.fixture
def save(tmp_path):
    """Writes text, bytes or an array to a file that `load` can name."""

    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            np.save(path, content)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return save


@pytest.fixture
def load(tmp_path):
    """Loads a block. Features given without a modality get the modality `x`."""

    def load(features, *, classes=("cat", "dog", "bird"), like=None, base=tmp_path, extract=True, **keys):
        is_named = isinstance(features, dict) and "file" not in features
        block = parse(Block, {"features": features if is_named else {"x": features}, **keys}, "owner.yaml")
        return load_block(
            block,
            base,
            read_classes(classes, base),
            origin="owner.yaml: train",
            extractors=like and like.extractors,
            cache=tmp_path / ".cache",
            extract=extract,
        )

    return load


@pytest.fixture
def refusal(load):
    """The text of the error with which a block is refused."""

    def refusal(*arguments, **keys):
        with pytest.raises(HashfedError) as error:
            load(*arguments, **keys)
        assert str(error.value).startswith("owner.yaml: train.")
        return str(error.value)

    return refusal
