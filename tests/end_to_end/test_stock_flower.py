"""The two apps under an unmodified SuperLink and SuperNodes, started by `flwr run`."""

import os
import socket
import subprocess
import sysconfig
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from federating import CLASSES, blobs, hashfed, owner_files, put_codes
from hashfed import CodeSpace
from hashfed_client import connect
from hashfed_client.upkeep import write_flower_keys
from hashfed_sim.local import COORDINATOR, LocalFederation, Party, free_ports

SCRIPTS = Path(sysconfig.get_path("scripts"))
SPACE = CodeSpace.build(CLASSES, 32)


def kill_family(process):
    for member in [*psutil.Process(process.pid).children(recursive=True), process]:
        with suppress(psutil.Error):
            member.kill()
    process.wait()


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_apps_run_unchanged_under_stock_flower(tmp_path):
    link_port, *node_ports = free_ports(3)
    env = os.environ | {
        "FLWR_HOME": str(tmp_path / "flwr"),
        "PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}",
    }
    with LocalFederation(tmp_path, SPACE) as federation, ExitStack() as stack:
        coordinator = federation.coordinator
        serve = [COORDINATOR, "serve", "--own-flower", "-d", str(coordinator.path)]
        federation.parties[COORDINATOR] = Party(serve, tmp_path / "coordinator.log", {})
        federation.wait(lambda: federation.answers("/readyz"), "the broker")
        assert federation.parties[COORDINATOR].descendant("superlink") is None

        def start(name, *command):
            log = stack.enter_context((tmp_path / f"{name}.log").open("wb"))
            stack.callback(
                kill_family, subprocess.Popen(list(map(str, command)), env=env, stdout=log, stderr=log)
            )

        def flwr(*arguments):
            done = subprocess.run([SCRIPTS / "flwr", *arguments], env=env, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr

        start(
            "superlink",
            *(
                SCRIPTS / "flower-superlink",
                "--host",
                "127.0.0.1",
                "--port",
                link_port,
                "--enable-supernode-auth",
            ),
            *("--disable-runtime-dependency-installation", "--ssl-ca-certfile", coordinator.authority_file),
            *(
                "--ssl-certfile",
                coordinator.server_certificate_file,
                "--ssl-keyfile",
                coordinator.server_key_file,
            ),
        )
        (tmp_path / "flwr").mkdir(exist_ok=True)
        (tmp_path / "flwr/config.toml").write_text(
            f'[superlink]\ndefault = "own"\n[superlink.own]\naddress = "127.0.0.1:{link_port}"\n'
            f'root-certificates = "{coordinator.authority_file}"\n'
        )
        photos = federation.admit(
            "photos", owner_files(tmp_path / "photos", "image", 12) | {"training": {"epochs": 20}}
        )
        put_codes(texts := federation.admit("texts", {"name": "texts"}), SPACE, 10, modality="text")
        federation.wait(lambda: is_open(link_port), "the SuperLink")
        for folder, port in zip((photos, texts), node_ports, strict=True):
            private, public = write_flower_keys(folder)
            flwr("supernode", "register", public)
            start(
                f"{folder.path.name}-node",
                *(
                    SCRIPTS / "flower-supernode",
                    "--superlink",
                    f"127.0.0.1:{link_port}",
                    "--host",
                    "127.0.0.1",
                    "--port",
                    port,
                ),
                *(
                    "--root-certificates",
                    folder.state / "authority.crt",
                    "--auth-supernode-private-key",
                    private,
                ),
                *("--node-config", f'folder="{folder.path}"'),
            )
        hashfed("coordinator", "flower-app", tmp_path / "app", "-d", coordinator.path)
        flwr("run", tmp_path / "app")

        def both_ready():
            return all('"ready"' in (owner.status or "") for owner in coordinator.roster.owners().values())

        federation.wait(both_ready, "both owners", 300)
        with connect(texts.path) as client:
            assert {hit.id[:3] for hit in client.search(classes="dog")[0].hits} == {"dog"}
        with connect(photos.path) as client:
            assert [hit.owner for hit in client.search(blobs(12, 1)[0])[0].hits] == ["texts"] * 10
