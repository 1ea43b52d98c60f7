import numpy as np
import pytest

from hashfed import HashfedError
from hashfed.storage import Format, write_atomically


def test_a_folder_is_never_replaced(tmp_path):
    with pytest.raises(HashfedError, match="is a folder"):
        write_atomically(tmp_path, b"")


def test_an_older_format_opens_and_a_newer_one_or_another_kind_is_refused(tmp_path):
    file = tmp_path / "file"
    Format("thing", 2).save(file, {"name": "é"}, {"values": np.arange(3)})
    header, arrays = Format("thing", 3).load(file)
    assert (header["name"], header["version"], arrays["values"].tolist()) == ("é", 2, [0, 1, 2])
    for reader, cause in [(Format("thing", 1), "Upgrade"), (Format("other", 2), "holds a hashfed thing")]:
        with pytest.raises(HashfedError, match=cause):
            reader.load(file)
    file.write_bytes(file.read_bytes()[:-4])
    with pytest.raises(HashfedError, match="damaged"):
        Format("thing", 2).load(file)
