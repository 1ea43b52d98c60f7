import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

TESTS = Path(__file__).parent
END_TO_END, SIMULATIONS = TESTS / "end_to_end", TESTS / "simulations"
SLOW_FOLDERS = (END_TO_END, SIMULATIONS / "bench")

# Test workers and their child processes share few cores; a thread pool each would only fight over them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Otherwise each of the many child processes would compile the source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(TESTS / "startup")]))

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Leave out slow tests, processes and downloads.")


def pytest_configure(config):
    if config.getoption("--quick"):
        os.environ["HF_HUB_OFFLINE"] = "1"


def is_slow(item):
    return bool(
        item.get_closest_marker("slow")
        or {"public_data", "postgres"} & set(item.fixturenames)
        or any(map(item.path.is_relative_to, SLOW_FOLDERS))
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        config.hook.pytest_deselected(items=list(filter(is_slow, items)))
        items[:] = [item for item in items if not is_slow(item)]
    # Workers take whole files in this order. With the short ones last, they all finish together.
    items.sort(key=lambda item: [not item.path.is_relative_to(long) for long in (END_TO_END, SIMULATIONS)])


@pytest.fixture(scope="session", autouse=True)
def _keep_a_quick_run_quick(pytestconfig):
    """Under `--quick`, a test skips when it comes to start Python or a browser, marked or not."""

    def skip_at_a_process(event, arguments):
        # Playwright's driver lies in the environment too. Libraries' own calls, such as to `uname`, pass.
        if event == "subprocess.Popen" and os.fsdecode(arguments[0]).startswith(sys.prefix):
            pytest.skip("starts a process")

    if pytestconfig.getoption("--quick"):
        sys.addaudithook(skip_at_a_process)


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which is not part of the repository."""
    folder = Path(os.environ.get("HASHFED_DATA", TESTS.parents[1] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no public data in {folder}; set HASHFED_DATA")
    return folder.resolve()


@pytest.fixture(scope="session")
def postgres():
    """A real server on loopback. Each `new_database()` is the URL of an empty database."""
    from hashfed_sim.postgres import LocalPostgres, programs_folder

    if not programs_folder():
        pytest.skip("PostgreSQL is not installed")
    with LocalPostgres() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def database(request):
    """The `--database` option, for a test that runs on both."""
    return request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """The code of release 0.1.0, to run beside today's."""
    # Imported late, because the tests of the numerical core run on hosts that have no Flower.
    from releases import Release

    return Release("f5e51cb4e377b8d828cee0d15daede374623dde5", tmp_path_factory.mktemp("release"))
