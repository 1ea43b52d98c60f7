import subprocess
import sys


def test_help_lists_every_command_and_loads_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "hashfed", "--help"], capture_output=True, text=True
    )
    assert all(
        name in done.stdout
        for name in ("demo", "simulate", "coordinator", "owner", "search", "inspect", "bench")
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "numpy", "flwr", "grpc", "pydantic", "sqlalchemy", "pandas"}
