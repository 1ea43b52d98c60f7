"""The broker's core, called directly."""

import asyncio

import numpy as np
import pytest

from direct import direct_federation
from federating import CLASSES, put_codes
from hashfed import CodeSpace, HashfedError
from hashfed.query import ClassWeights, Cursor, Query
from hashfed.wire import broker_pb2 as pb
from hashfed.wire.queries import held_search, received_held_search, received_request, search_request
from hashfed_client import Scope
from hashfed_server.broker.merging import Rankings
from hashfed_server.broker.rescoring import HeldAnswers
from hashfed_server.broker.scheduling import FairScheduler
from hashfed_server.store.roster import NotAdmittedError

SPACE = CodeSpace.build(CLASSES, 32)
CAR = SPACE.encode_labels(["car"])


@pytest.fixture
def federation(tmp_path, database):
    with direct_federation(tmp_path, SPACE, database) as federation:
        for name in ("north", "asker"):
            federation.admit(name)
        yield federation


def item(id, code=CAR, **more):
    return pb.Item(modality="image", id=id, code=bytes(code[0]) if len(code) else b"", **more)


def upload(federation, *changes, edition="first", after=0, complete=True, **more):
    request = {"spaces": [SPACE.fingerprint], "last": after + len(changes)} | more
    return federation.stub("north").Sync(
        pb.SyncRequest(edition=edition, after=after, changes=changes, complete=complete, **request)
    )


def search(federation, k=100, after=None, **scope):
    return federation.client("asker").search(classes="car", k=k, after=after, scope=Scope(**scope))[0]


def found(federation):
    return sorted(hit.id for hit in search(federation).hits)


def test_an_upload_counts_only_if_it_follows_on_from_the_last(federation):
    assert upload(federation, item("a"), item("b")).last == 2
    assert upload(federation, item("a", code=b""), after=2).last == 3
    assert upload(federation, item("a"), item("b")).last == 3
    assert upload(federation, item("c"), after=7).last == 3
    assert found(federation) == ["b"]


def test_the_old_edition_is_served_until_the_new_one_is_whole(federation):
    upload(federation, item("old"))
    assert not upload(federation, item("new"), edition="second", complete=False).live
    assert found(federation) == ["old"]
    assert upload(federation, item("newer"), edition="second", after=1).live
    assert found(federation) == ["new", "newer"]


def test_a_restarted_broker_gives_the_same_hits(federation):
    put_codes(federation.folders["north"], SPACE, 300)
    federation.publish("north")
    federation.client("north").remove(["5", "6"])
    before = search(federation, k=300, where={"year": [0, 2]})
    federation.restart_broker()
    assert len(before.hits) == 198 and search(federation, k=300, where={"year": [0, 2]}) == before


@pytest.mark.parametrize(
    ("changes", "more", "words"),
    [
        ([item("a", code=CAR[:, :2])], {}, "32 bits"),
        ([item("a", space=1)], {}, "its code space"),
        ([item("")], {}, "characters"),
        ([item("a")], {"spaces": ["0" * 64]}, "not a revision"),
        ([item("a"), item("b")], {"last": 1}, "must pass"),
    ],
)
def test_a_malformed_upload_changes_nothing(federation, changes, more, words):
    upload(federation, item("kept"))
    with pytest.raises(HashfedError, match=words):
        upload(federation, *changes, edition="second", **more)
    assert found(federation) == ["kept"]


def test_each_owner_that_is_left_out_is_named_with_its_cause(federation):
    settings = {
        "closed": {"policy": {"deny": ["asker"]}},
        "busy": {"policy": {"queries_per_minute": 1}},
        "capped": {"policy": {"max_k": 2}},
        "away": {"codes": "hold"},
    }
    for name, config in settings.items():
        put_codes(federation.admit(name, **config), SPACE, 9)
        federation.publish(name)
    assert "busy" not in search(federation).missing
    result = search(federation)
    assert [hit.owner for hit in result.hits] == ["capped"] * 2
    assert result.missing == {
        "away": "offline",
        "busy": "over its rate limit",
        "capped": "capped by its policy",
        "closed": "refused by its policy",
        "north": "not ready",
    }


def test_a_holder_gives_the_pages_that_it_gave_as_a_publisher(federation):
    def pages():
        results = [search(federation, k=7)]
        while results[-1].next:
            results.append(search(federation, k=7, after=results[-1].next))
        return [hit for result in results for hit in result.hits]

    put_codes(federation.folders["north"], SPACE, 60)
    federation.publish("north")
    published = pages()
    federation.configure("north", codes="hold")
    federation.attach("north")
    assert len({hit.id for hit in published}) == 60 and pages() == published
    assert federation.coordinator.codes.live_owners() == []


def test_a_revocation_in_another_process_counts_from_the_next_call(federation):
    upload(federation, item("a"))
    type(federation.coordinator)(federation.coordinator.path).revoke("north")
    with pytest.raises(NotAdmittedError, match="revoked north"):
        federation.broker.identify(federation.key("north"))
    assert found(federation) == []


def answer(*lists):
    return pb.Answer(spaces=[SPACE.fingerprint], found=[pb.Items(items=items) for items in lists])


def ranked(query, **answers):
    rankings, held = Rankings(SPACE, query, {}, {}), []

    def steps():
        held.extend((yield from rankings.rescored(HeldAnswers(SPACE, query, answers))))

    list(steps())
    hits = [[hit.item.id for hit in rankings.add(number, [], own)] for number, own in enumerate(held)]
    return hits, dict(rankings.response({}, ()).gaps)


def flipped(bits):
    return np.packbits(np.unpackbits(CAR, axis=1) ^ (np.arange(32) < bits), axis=1)


@pytest.mark.parametrize(
    "items",
    [
        [item("a", flipped(1)), item("a", flipped(1))],
        [item(id, flipped(1)) for id in "abc"],
        [item("a", flipped(1), fields={"year": "2"})],
        [pb.Item(modality="text", id="a", code=flipped(1).tobytes())],
        [item("a", flipped(1), space=1)],
        [item("a", CAR[:, :2])],
        [item("a", b"")],
        [item("", flipped(1))],
        [item("a", flipped(4))],
        [item("a")],
    ],
    ids=["twice", "many", "field", "modality", "revision", "short", "gone", "no id", "radius", "earlier"],
)
def test_a_holders_answer_that_breaks_the_query_is_refused(items):
    for one in items:
        one.fields.setdefault("year", "1")
    filters = {"where": {"year": frozenset("1")}, "modalities": frozenset(["image"]), "radius": 3}
    query = Query(ClassWeights.of(SPACE, CAR), k=2, after=[Cursor(31, 0)], **filters)
    sound = answer([item("z", flipped(3), fields={"year": "1"})])
    assert ranked(query, north=answer(items), south=sound) == ([["z"]], {"north": pb.GAP_MALFORMED})


def test_a_holder_that_breaks_a_later_query_crowds_nobody_out_of_an_earlier_one():
    query = Query(ClassWeights.of(SPACE, CAR.repeat(2, axis=0)), k=1)
    north, south = answer([item("n")], [item("")]), answer([item("s", flipped(5))], [item("t", flipped(5))])
    assert ranked(query, north=north, south=south) == ([["s"], ["t"]], {"north": pb.GAP_MALFORMED})


def test_a_holders_hits_past_its_limit_crowd_nobody_out():
    north = answer([item("n1"), item("n2", flipped(1)), item("n3", flipped(2))])
    north.max_k, south = 1, answer([item(f"s{bits}", flipped(bits)) for bits in (5, 6, 7)])
    query = Query(ClassWeights.of(SPACE, CAR), k=3)
    assert ranked(query, north=north, south=south) == ([["n1", "s5", "s6"]], {"north": pb.GAP_CAPPED})


def test_a_limit_per_owner_leaves_every_holder_its_best_hits(federation):
    for seed, name in enumerate(("south", "east")):
        put_codes(federation.admit(name, codes="hold"), SPACE, 20, seed)
        federation.publish(name)
        federation.attach(name)
    whole = search(federation).hits
    expected = [hit for n, hit in enumerate(whole) if sum(one.owner == hit.owner for one in whole[:n]) < 3]
    assert len(expected) == 6 and search(federation, max_per_owner=3).hits == expected


def test_a_batch_that_asks_for_one_hit_a_query_still_takes_turns(federation, monkeypatch):
    steps = []

    async def count(self, asker, work):
        steps.extend([*work, None])

    monkeypatch.setattr(FairScheduler, "run", count)
    upload(federation, item("a"))
    request = search_request(Query(ClassWeights.of(SPACE, CAR.repeat(200, axis=0)), k=1))
    assert len(federation.stub("asker").Search(request).rankings) == 200 and len(steps) > 1


def test_a_batch_in_many_steps_gives_the_hits_of_single_searches(federation):
    for name, config in {"south": {"codes": "hold"}, "east": {"policy": {"max_k": 150}}}.items():
        put_codes(federation.admit(name, **config), SPACE, 300)
        federation.publish(name)
    federation.attach("south")
    rows = SPACE.weights(np.random.default_rng(0).dirichlet(np.ones(4), 9))
    query, stub = Query(ClassWeights.of(SPACE, rows), k=400), federation.stub("asker")
    singly = [stub.Search(search_request(query.part(range(n, n + 1)))).rankings[0] for n in range(9)]
    assert list(stub.Search(search_request(query)).rankings) == singly
    assert {hit.owner for hit in singly[0].hits} == {"south", "east"}


def test_a_change_of_policy_counts_from_the_next_search(federation):
    put_codes(federation.folders["north"], SPACE, 9)
    for policy, hits in (({}, 9), ({"max_k": 2}, 2), ({"deny": ["asker"]}, 0), ({"deny": []}, 2)):
        federation.configure("north", policy=policy)
        assert len(found(federation)) == hits


def test_askers_take_turns_however_many_batches_each_has_sent():
    scheduler, taken = FairScheduler(threads=1), []

    def steps(name, count):
        for _ in range(count):
            yield taken.append(name)

    async def all_at_once():
        batches = [scheduler.run("busy", steps("busy", 20)) for _ in range(8)]
        await asyncio.gather(*batches, scheduler.run("other", steps("other", 3)))

    asyncio.run(all_at_once())
    assert len(taken) == 163 and taken[:12].count("other") == 3


def test_a_holder_gets_the_very_integers_that_the_broker_scores_with():
    later = SPACE.add_classes("late")
    rows = later.weights(np.random.default_rng(0).dirichlet(np.ones(5), 3))
    asked = Query(ClassWeights.of(later, rows), k=3, modalities=frozenset({"text"}))
    held = received_held_search(later, held_search(received_request(later, search_request(asked))))
    assert (held.k, held.modalities) == (3, {"text"})
    assert all(np.array_equal(held.weights.rounded[count], asked.weights.rounded[count]) for count in (4, 5))
