"""Compiles the kernel. The build runs this file before anything is installed, so it imports nothing else."""

import os
import shlex
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

FOLDER = Path(__file__).parent


def library_path() -> Path:
    """It is named after its source, so that a checkout never runs a library of another commit."""
    source = b"".join(file.read_bytes() for file in sorted(FOLDER.glob("*.[ch]")))
    return FOLDER / f"kernel-{zlib.crc32(source):08x}{'.dll' if sys.platform == 'win32' else '.so'}"


def system_compiler() -> list[str]:
    command = shlex.split(os.environ.get("CC", "cc"))
    return command if command and shutil.which(command[0]) else []


def compile_library() -> Path:
    """On a machine without a C compiler, the build installs the `ziglang` package, which has one."""
    compiler, target = system_compiler() or [sys.executable, "-m", "ziglang", "cc"], library_path()
    draft = target.with_name(f"draft-{os.getpid()}{target.suffix}")
    # The kernel chooses its instructions when it runs, so the library must not assume this machine's.
    options = [
        "-O3",
        "-shared",
        "-fPIC",
        "-fvisibility=hidden",
        *["-mcpu=baseline"] * ("ziglang" in compiler),
    ]
    subprocess.run([*compiler, *options, *sorted(FOLDER.glob("*.c")), "-o", draft], check=True)
    draft.replace(target)
    for other in set(FOLDER.glob("kernel-*")) - {target}:
        other.unlink()
    return target


if __name__ == "__main__" and not library_path().exists():
    compile_library()
