"""Compiles the search kernel into each wheel, and into the checkout for an editable install."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_compiling = runpy.run_path(str(Path(__file__).parent / "shared/hashfed/search/kernel/compiling.py"))


class KernelHook(BuildHookInterface):
    def dependencies(self) -> list[str]:
        return [] if _compiling["system_compiler"]() else ["ziglang>=0.14"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        from packaging.tags import platform_tags

        library = _compiling["compile_library"]()
        build_data["artifacts"].append(f"/{library.relative_to(self.root).as_posix()}")
        # The library uses nothing of Python's, so one wheel serves every version on this platform.
        platform = next(tag for tag in platform_tags() if "manylinux" not in tag and "musllinux" not in tag)
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
