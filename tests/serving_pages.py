"""An owner's API, called without a socket; and the manual's nginx in front of a page."""

import base64
import io
import re
import shutil
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image
from starlette.testclient import TestClient

from hashfed.web.guard import Guard
from hashfed_client.page.app import owner_page
from hashfed_sim.local import wait_for
from manual import blocks

READER = {"authorization": "Bearer reader"}


def picture(side, kind="PNG"):
    content = io.BytesIO()
    Image.new("RGB", (side, side), "teal").save(content, kind)
    return content.getvalue()


def npy(matrix):
    content = io.BytesIO()
    np.save(content, matrix)
    return content.getvalue()


def upload(name, content):
    return {"name": name, "content": base64.b64encode(content).decode()}


@contextmanager
def api_of(folder, link=None):
    with owner_page(folder, link) as page:
        guarded = Guard(page, {"writer": True, "reader": False}, None)
        yield TestClient(guarded, "http://localhost/api/v1", headers={"authorization": "Bearer writer"})


@contextmanager
def documented_proxy(root, port, page_port, tokens, certificate, key):
    """Serves https://localhost:PORT/staff/ to the users ann and eve, whose passwords are their names."""
    if not (nginx := shutil.which("nginx")):
        pytest.skip("this test needs `nginx` on PATH")
    (text,) = blocks("docs/pages.md", "nginx")
    changes = {
        "listen 443": f"listen 127.0.0.1:{port}",
        "8470": page_port,
        "location /": "location /staff/",
        "/etc/nginx/search.crt": certificate,
        "/etc/nginx/search.key": key,
        "/etc/nginx": root,
        **{f"THE TEXT OF {name}": token for name, token in tokens.items()},
    }
    text = re.sub("|".join(map(re.escape, changes)), lambda found: str(changes[found[0]]), text)
    (root / "staff.htpasswd").write_text("ann:{PLAIN}ann\neve:{PLAIN}eve\n")
    scratch = "".join(
        f"{kind}_temp_path {root};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    # Only root heeds `user`, whose default names a group that Debian lacks.
    start = f"user root; daemon off; master_process off; pid {root}/pid; events {{}}"
    (root / "nginx.conf").write_text(f"{start} http {{ access_log off; {scratch} {text} }}")
    with subprocess.Popen([nginx, "-e", "stderr", "-c", root / "nginx.conf"]) as process:
        try:
            wait_for(lambda: (root / "pid").exists() or process.poll(), "nginx", {}, 30)
            assert process.poll() is None
            yield f"https://localhost:{port}/staff/"
        finally:
            process.terminate()
