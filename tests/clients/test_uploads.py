"""Uploads to the real broker that are cut off, or overtaken by a change of the owner's settings."""

import pytest

from direct import direct_federation
from federating import CLASSES, put_codes
from hashfed import CodeSpace
from hashfed_client import Scope
from hashfed_client.link import publishing
from hashfed_client.link.broker import BrokerLink
from hashfed_client.link.gateway import UnreachableError
from hashfed_client.link.publishing import publish
from hashfed_client.store.collection import Collection
from hashfed_sim.local import write_owner

SPACE = CodeSpace.build(CLASSES, 32)


@pytest.fixture
def federation(tmp_path):
    with direct_federation(tmp_path, SPACE) as federation:
        federation.admit("asker")
        yield federation


def search(federation):
    return federation.client("asker").search(classes="car", k=100, scope=Scope(owners="giver"))[0]


class Recording(BrokerLink):
    """Notes the ids that it uploads, and loses the connection just after its `cut`-th upload."""

    def __init__(self, federation, cut=None):
        super().__init__(federation.folders["giver"], federation.stub("giver"))
        self.sent, self.cut = [], cut

    def sync(self, request):
        response = super().sync(request)
        if request.changes:
            self.sent.append([item.id for item in request.changes])
            if len(self.sent) == self.cut:
                raise UnreachableError("cut")
        return response


def test_an_interrupted_upload_resumes_and_the_old_edition_serves_until_the_new_one_is_whole(
    federation, monkeypatch
):
    monkeypatch.setattr(publishing, "_PAGE", 10)
    folder = federation.admit("giver", codes="publish")

    def found():
        return {hit.id for hit in search(federation).hits}

    def upload(cut=None):
        publish(folder, Collection(folder), link := Recording(federation, cut))
        return [item_id for page in link.sent for item_id in page]

    old = {entry.id for entry in put_codes(folder, SPACE, 5, prefix="old")}
    upload()
    Collection(folder).withdraw()
    new = [entry.id for entry in put_codes(folder, SPACE, 35, prefix="new")]
    with pytest.raises(UnreachableError):
        upload(cut=2)
    assert found() == old
    assert upload() == new[20:]
    assert found() == set(new)
    Collection(folder).remove(["new3"])
    assert upload() == ["new3"]
    assert upload() == []


def test_an_item_removed_while_held_never_leaves_when_the_owner_turns_to_publishing(federation):
    folder, link = federation.admit("giver", codes="hold"), Recording(federation)
    publish(folder, Collection(folder), link)
    put_codes(folder, SPACE, 2, prefix="secret")
    Collection(folder).remove(["secret0"])
    publish(write_owner(folder.path, {"codes": "publish"}), Collection(folder), link)
    sent = {item_id for page in link.sent for item_id in page}
    assert "secret1" in sent and "secret0" not in sent


def test_turning_to_hold_in_mid_upload_stops_it_and_the_way_back_leaves_no_silent_gap(
    federation, monkeypatch
):
    monkeypatch.setattr(publishing, "_PAGE", 5)
    folder = federation.admit("giver", codes="hold")
    put_codes(folder, SPACE, 30, prefix="late")

    class Regretting(Recording):
        def sync(self, request):
            response = super().sync(request)
            if request.changes:
                assert search(federation).missing == {"giver": "not ready"}
                write_owner(folder.path, {"codes": "hold"})
            return response

    publish(folder, Collection(folder), link := Regretting(federation))
    publish(write_owner(folder.path, {"codes": "publish"}), Collection(folder), link)
    assert len(link.sent) == 1
    assert search(federation).missing == {"giver": "offline"}
