"""The authority's key is replaced under owners that run, that are away, and that have not upgraded."""

from contextlib import closing, suppress

import pytest

from federating import CLASSES, hashfed, running_here
from hashfed import CodeSpace, HashfedError
from hashfed_client.folder import OwnerFolder
from hashfed_client.identity import read_identity
from hashfed_client.link.broker import BrokerLink
from hashfed_client.link.gateway import greet
from hashfed_client.store.space import received_space
from hashfed_server.authority.replacement import owners_behind
from hashfed_sim.local import LocalFederation, write_owner


def reaches_broker(folder):
    with suppress(HashfedError), closing(BrokerLink(folder)) as link:
        return link.members()


def test_a_federation_outlives_its_authoritys_key(tmp_path, first_release):
    with LocalFederation(tmp_path, CodeSpace.build(CLASSES, 16)) as federation:
        coordinator = federation.coordinator

        def command(*words, ok=True):
            done = hashfed("coordinator", *words, "-d", coordinator.path, ok=ok)
            return done.stdout + done.stderr

        federation.serve()
        steady, laptop, away = (
            federation.admit(name, {"name": name}) for name in ("steady", "laptop", "away")
        )
        old_key, released = coordinator.authority, write_owner(tmp_path / "old", {"name": "old"}).path
        with running_here(steady):
            command("authority", "replace")
            federation.wait(lambda: "steady" not in owners_behind(coordinator), "the running owner")
            with running_here(laptop):
                federation.wait(lambda: read_identity(laptop).next_certificate, "the owner that came back")
            first_release.hashfed("owner", "join", coordinator.invite("old").token(), "-d", released)
            first_release.start(federation, "old", "owner", "run")
            federation.wait_ready("old")
            federation.stop("old")
            command("invite", "late")
            assert "yet to reach away, old," in command("authority", "retire", ok=False)
            assert "new invite to away, late, old." in command("authority", "retire", "--now")

            command("classes", "add", "fish")
            # Until `serve` notices the retirement, the old key still reaches the broker.
            federation.wait(lambda: not read_identity(steady).next_authority, "the running owner to change")
            federation.wait(lambda: "fish" in received_space(steady).classes, "the new class")
            federation.wait(lambda: reaches_broker(steady), "the broker")
        assert coordinator.authority.fingerprint != old_key.fingerprint
        federation.wait(lambda: reaches_broker(laptop), "the owner that was off at the retirement")
        for folder in (steady, laptop):
            identity = read_identity(folder)
            assert (identity.authority, identity.next_authority) == (coordinator.authority.certificate, None)

        assert "Only a retired key has certified away, old." in command("doctor", ok=False)
        for folder in (away, OwnerFolder(released)):
            with pytest.raises(HashfedError, match="retired its authority's key, ask it for a new invite"):
                greet(folder)
            hashfed("owner", "join", coordinator.invite(folder.path.name).token(), "-d", folder.path)
            assert reaches_broker(folder)
        assert owners_behind(coordinator) == []
