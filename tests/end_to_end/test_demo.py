import os
import re
import shlex
import signal
import subprocess
import sys

import httpx
import psutil

from hashfed.web.guard import TOKEN_HEADER
from manual import blocks, follow


def test_the_demo_tells_its_story_serves_the_page_and_leads_into_the_simulation_tutorial(tmp_path):
    # This "browser" opens nothing.
    environment = os.environ | {"BROWSER": "true", "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-m", "hashfed", "demo", "--ui"]
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as demo:
        try:
            story = ""
            while not (link := re.search(r"(http://127\S+)/#token=(\S+)", story)):
                story += (line := demo.stdout.readline())
                assert line, story
            parties = psutil.Process(demo.pid).children(recursive=True)
            with httpx.Client(base_url=link[1], headers={TOKEN_HEADER: link[2]}, trust_env=False) as page:
                item = page.get("/api/items", timeout=60).json()["items"][0]["id"]
                hits = page.post("/api/search", json={"item": item, "max_per_owner": 1}, timeout=60).json()
                keys = [{key: hit[key] for key in ("owner", "modality", "id")} for hit in hits["hits"]]
                pictures = [page.get("/api/preview", params=key, timeout=60).json()["image"] for key in keys]
        finally:
            demo.send_signal(signal.SIGINT)
    assert sorted(key["owner"] for key in keys) == ["bank", "school"]
    assert all(picture.startswith("data:image/png") for picture in pictures)

    assert "Nobody retrained." in story
    assert re.findall(r"\| (\w+) +\|\n", story).count("seven") == 9
    assert (mean := float(re.search(r"Mean MAP (\S+) over 6 directions", story)[1])) > 0.85
    assert "Bytes that each owner sent" in story
    assert len(parties) >= 4
    assert all(party.status() == psutil.STATUS_ZOMBIE for party in psutil.wait_procs(parties, 5)[1])
    assert not list(tmp_path.rglob("*.key"))

    _, *suggested = shlex.split(re.search(r".*hashfed simulate .*", story)[0])
    first, second, *others = "".join(blocks("docs/simulating.md", "sh")).splitlines()
    assert (first, second) == ("hashfed demo", shlex.join(["hashfed", *suggested]))
    # Only the first simulation's figure is compared, so the others need not train to the end.
    brief = [re.sub(r"^hashfed simulate \S+", r"\g<0> --set training.epochs=2", line) for line in others]
    output = follow("\n".join([second, *brief]), tmp_path)
    assert re.search(r"Mean MAP (\S+) over", output)[1] == f"{mean:.3f}"
    assert (tmp_path / "hashfed-demo" / "report" / "report.html").exists()
