"""Run the demo and fetch its page, with the hashfed that is installed beside this interpreter."""

import os
import re
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import httpx

for package in ("hashfed", "hashfed_client", "hashfed_server", "hashfed_sim"):
    assert (
        Path(str(files(package) / "py.typed")).resolve(strict=True).is_relative_to(Path(sys.prefix).resolve())
    )

command = [Path(sys.executable).with_name("hashfed"), "demo", "--ui"]
environment = os.environ | {"BROWSER": "true", "PYTHONUNBUFFERED": "1"}
with subprocess.Popen(
    command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
) as demo:
    try:
        for line in demo.stdout:
            print(line, end="")
            if link := re.search(r"(http://127\.0\.0\.1:\d+/)#token=(\S+)", line):
                break
        else:
            sys.exit("The demo ended without serving its page.")
        with httpx.Client(base_url=link[1], headers={"hashfed-token": link[2]}, trust_env=False) as page:
            assets = re.findall(r'(?:src|href)="([^"#:]+)"', page.get("/").raise_for_status().text)
            assert assets
            for path in [*assets, "/api/status", "/api/members"]:
                page.get(path).raise_for_status()
    finally:
        demo.terminate()
print("The installed demo and its page work.")
