import os
from pathlib import Path

import pytest
from hypothesis import settings

# Test workers and their child processes share few cores; a thread pool each would only fight over them.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which is not part of the repository."""
    folder = Path(os.environ.get("HASHFED_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no public data in {folder}; set HASHFED_DATA")
    return folder.resolve()
