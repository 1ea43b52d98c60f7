import socket
from types import SimpleNamespace

import httpx
import psutil
import pytest

from hashfed import HashfedError
from hashfed.web.guard import MAX_UPLOAD_BYTES, TOKEN_HEADER
from hashfed.web.pages import new_page
from hashfed.web.serving import Access, serving


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    root = tmp_path_factory.mktemp("page")
    (root / "static").mkdir()
    (root / "static" / "index.html").write_text("<p>shell")
    (root / "private.txt").write_text("private")
    page = new_page(root / "static")

    @page.api_route("/api/data", methods=["GET", "POST"])
    def data(number: int = 0):
        if number < 0:
            raise HashfedError("Give a number from 0.")
        return "private"

    return page


@pytest.fixture(scope="module")
def site(page):
    with serving(page, Access(public_host="Search.example.org")) as link:
        url, _, token = link.partition("#token=")
        with httpx.Client(base_url=url, headers={TOKEN_HEADER: token}, trust_env=False) as client:
            yield SimpleNamespace(client=client, port=httpx.URL(url).port, token=token)


def test_it_listens_on_loopback_only(site):
    listening = [c.laddr for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]
    assert {ip for ip, port in listening if port == site.port} == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"host": "localhost:1234", "origin": "http://localhost:1234"}, 200),
        ({"host": "search.example.org", "origin": "https://search.example.org"}, 200),
        ({TOKEN_HEADER: ""}, 401),
        ({TOKEN_HEADER: "é".encode()}, 401),
        ({"host": "other.example.org"}, 403),
        ({"host": "localhost.example.org"}, 403),
        ({"origin": "https://other.example.org"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
    ],
)
def test_data_needs_the_token_a_known_host_and_the_same_origin(site, headers, status):
    reply = site.client.get("api/data", headers=headers)
    assert (reply.status_code, "private" in reply.text) == (status, status == 200)
    assert "default-src 'none'" in reply.headers["content-security-policy"]
    assert reply.headers["x-content-type-options"] == "nosniff"


def test_only_the_pages_own_files_need_no_token(site):
    def status(path, **headers):
        return site.client.get(path, headers={TOKEN_HEADER: "", **headers}).status_code

    assert status("") == status("static/shared/base.css") == 200
    assert status("", host="other.example.org") == 403
    assert status("static/%2e%2e/private.txt") == status("static/%2e%2e/api/data") == 404
    assert status("docs") == 401


def test_a_large_request_is_refused_before_it_is_read(site):
    with socket.create_connection(("127.0.0.1", site.port), timeout=30) as connection:
        connection.sendall(
            f"POST /api/data HTTP/1.1\r\nhost: localhost\r\n{TOKEN_HEADER}: {site.token}\r\n"
            f"content-length: {2 * MAX_UPLOAD_BYTES}\r\n\r\n".encode()
        )
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert site.client.post("api/data", content=iter([b"of unstated length"])).status_code == 411


def test_bad_input_is_explained(site):
    assert site.client.get("api/data?number=-1").json() == {"error": "Give a number from 0."}
    assert site.client.get("api/data?number=x").json()["error"].startswith("Check number: ")


def test_a_token_is_new_each_time_unless_it_is_kept_in_a_private_file(page, tmp_path):
    def token(file):
        with serving(page, Access(token_file=file)) as link:
            return link.partition("#token=")[2]

    file = tmp_path / "token"
    assert token(None) != token(None)
    assert token(file) == token(file) == file.read_text()
    assert file.stat().st_mode & 0o077 == 0
    file.write_text("short")
    with pytest.raises(HashfedError, match="does not hold a token"):
        token(file)


def test_a_taken_port_and_a_url_for_a_host_are_explained(page, site):
    with pytest.raises(HashfedError, match="Give another --port"), serving(page, Access(site.port)):
        pass
    with pytest.raises(HashfedError, match="only the name"):
        Access(public_host="https://search.example.org/")
