import threading
from queue import SimpleQueue

import httpx
from flwr.proto import fleet_pb2

from direct import direct_federation
from federating import CLASSES
from hashfed import CodeSpace
from hashfed_client.flower import node
from hashfed_sim.local import wait_for


def test_a_stop_closes_no_connection_under_a_poll_that_is_still_held(tmp_path, monkeypatch):
    """TLS would write its alert into the next file to be opened, which may be the collection."""
    stop, answer, polled = threading.Event(), threading.Event(), SimpleQueue()

    def client_of_a_gateway(*_):
        def respond(request):
            if "pull" in request.url.path:
                polled.put(client)
                stop.set()
                answer.wait()
            activated = fleet_pb2.ActivateNodeResponse(node_id=7).SerializeToString()
            return httpx.Response(200, content=activated if "/activate" in request.url.path else b"")

        return (client := httpx.Client(transport=httpx.MockTransport(respond)))

    monkeypatch.setattr(node, "http_client", client_of_a_gateway)
    monkeypatch.setattr(node, "greet", lambda folder: None)
    with direct_federation(tmp_path, CodeSpace.build(CLASSES, 16)) as federation:
        node.run_node(federation.admit("quiet"), stop)
    polling = polled.get_nowait()
    assert not polling.is_closed
    answer.set()
    wait_for(lambda: polling.is_closed, "the poll to close its own connection", {}, 30)
