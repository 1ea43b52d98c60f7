"""Parties behind a proxy, and a connection that dies without a word."""

import os
from contextlib import closing

import pytest

from federating import CLASSES, hashfed, running_here
from hashfed import CodeSpace
from hashfed_client.link import broker, channels
from hashfed_client.link.gateway import join
from hashfed_client.store.space import received_space
from hashfed_sim.local import LocalFederation, free_ports, write_owner
from proxying import HUB, proxy_to


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    port, broker_port = free_ports(2)
    settings = {"hosts": ["127.0.0.1", HUB], "listen": "127.0.0.1", "port": port, "broker_port": broker_port}
    with proxy_to(port, broker_port) as proxy:
        env = dict.fromkeys(["https_proxy", "HTTP_PROXY", "grpc_proxy"], proxy.url)
        env["all_proxy"] = proxy.url.replace("http", "socks5")
        root = tmp_path_factory.mktemp("proxies")
        with LocalFederation(root, CodeSpace.build(CLASSES, 16), env, **settings) as federation:
            federation.serve()
            federation.wait(lambda: federation.answers("/readyz"), "Flower")
            assert proxy.asked == []
            yield federation, proxy


@pytest.fixture
def federation(network):
    return network[0]


@pytest.fixture
def proxy(network, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    network[1].asked.clear()
    network[1].is_silent = False
    return network[1]


def joined(federation, name, host):
    folder = write_owner(federation.root / name, {"name": name})
    join(folder, federation.coordinator.invite(name), f"{host}:{federation.coordinator.settings.port}")
    return folder


def reach_both(federation, folder):
    with running_here(folder), closing(broker.BrokerLink(folder)) as link:
        federation.wait(lambda: received_space(folder), "the code space, through Flower")
        assert folder.path.name in [member.name for member in link.members()]


def test_loopback_never_goes_through_a_proxy(federation, proxy, monkeypatch):
    for name in ("https_proxy", "http_proxy", "grpc_proxy"):
        monkeypatch.setenv(name, proxy.url)
    monkeypatch.setenv("all_proxy", proxy.url.replace("http", "socks5"))
    reach_both(federation, joined(federation, "near", "127.0.0.1"))
    assert proxy.asked == []


def test_both_of_an_owners_connections_go_through_the_proxy(federation, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    reach_both(federation, joined(federation, "far", HUB))
    assert set(proxy.asked) == {f"{HUB}:{port}" for port in proxy.ports}


def test_a_proxys_refusal_is_named_without_the_password(federation, proxy, monkeypatch, tmp_path):
    monkeypatch.setenv("https_proxy", proxy.url.replace("word", "wrong"))
    write_owner(tmp_path, {"name": "refused"})
    token, where = federation.coordinator.invite("refused").token(), f"{HUB}:{proxy.ports[0]}"
    said = hashfed("owner", "join", token, "--address", where, "-d", tmp_path, ok=False).stderr
    assert f"proxy 127.0.0.1:{proxy.server_port}" in said and "407" in said and "wrong" not in said


def test_a_silent_connection_is_given_up_by_the_pings_alone(federation, proxy, monkeypatch):
    # At a tenth of each wait. Any that is left to gRPC's default takes a minute.
    hurried = [(key, value // 10 if key.endswith("_ms") else value) for key, value in channels.GRPC_OPTIONS]
    monkeypatch.setattr(channels, "GRPC_OPTIONS", hurried)
    monkeypatch.setenv("https_proxy", proxy.url)
    with closing(broker.BrokerLink(joined(federation, "idle", HUB))) as link:
        link.members()
        states = []
        link._channels._open[""][1].subscribe(lambda state: states.append(state.name))
        federation.wait(lambda: states == ["READY"], "the channel")
        proxy.is_silent = True
        federation.wait(lambda: len(states) > 1, "the owner to notice", 20)
