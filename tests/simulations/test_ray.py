"""`--runtime ray`, on a cluster of two nodes on loopback."""

import ipaddress

import psutil
import pytest

from hashfed import HashfedError
from hashfed_sim.local import free_ports
from hashfed_sim.runtimes import cluster
from hashfed_sim.runtimes.engine import Engine
from hashfed_sim.simulation import study
from hashfed_sim.simulation.plan import Planner
from hashfed_sim.simulation.running import StudyOptions, run_plans
from hashfed_sim.simulation.sweep import variants
from simulating import paired_owner, write_federation


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(study, "write_report", lambda *_: None)
    cohort = {"name": "all", "rounds": 4, "width": 16}
    return write_federation(tmp_path, paired_owner(tmp_path, split={"owners": 3}, cohort=cohort))


@pytest.fixture(scope="module")
def address():
    with cluster.privately(on_loopback=True):
        from ray.cluster_utils import Cluster

        nodes = Cluster()
        try:
            for _ in range(2):
                nodes.add_node(num_cpus=1, include_dashboard=False, object_store_memory=100 * 2**20)
            yield nodes.address
        finally:
            nodes.shutdown()


def ray_processes():
    return [one for one in psutil.Process().children(recursive=True) if "ray" in " ".join(one.cmdline())]


@pytest.mark.slow
def test_owners_on_both_nodes_give_the_rankings_of_one_process_and_stay_on_loopback(file, address):
    def rankings(engine, *settings):
        plan = Planner(file, file.parent).plan(variants(file, settings)[0].config)
        [(_, found)] = run_plans([plan], StudyOptions(trec=True), engine)
        return ["".join(ranking.trec_run()) for ranking in found]

    with cluster.connected(address, 1) as cpus:
        engine = cluster.RayEngine(cpus)
        for settings in (["method=FedAdam", "cohort.fraction=0.7"], ["method=alone"], ["cohort=null"]):
            assert rankings(engine, *settings) == rankings(Engine(), *settings) != []
        with pytest.raises(HashfedError, match=r"site-1 could not train\. .*learning_rate"):
            rankings(engine, "method=alone", "training.learning_rate=1e30")
        processes = ray_processes()
        assert len({one.ppid() for one in processes if "ClientAppActor" in one.cmdline()[0]}) == 2
        assert not any("dashboard/dashboard.py" in " ".join(one.cmdline()) for one in processes)
        sockets = [found for one in processes for found in one.net_connections()]
        hosts = {end.ip.removeprefix("::ffff:") for one in sockets for end in (one.laddr, one.raddr) if end}
        assert hosts and all(ipaddress.ip_address(host).is_loopback for host in hosts), hosts


@pytest.mark.slow
def test_a_sweep_on_the_cluster_gives_the_rankings_of_one_process(file, address):
    def rankings(runtime):
        options, out = StudyOptions(runtime, trec=True, ray_address=address), file.parent / runtime
        study.run_study(file, variants(file, ["method=FedAvg,cohort", "seed=0,1"]), out, options)
        return {path.relative_to(out): path.read_text() for path in out.rglob("*.trec")}

    assert len(found := rankings("ray")) == 16 and found == rankings("inprocess")


def test_an_address_where_nothing_answers_is_refused_at_once(file):
    options = StudyOptions("ray", ray_address=f"127.0.0.1:{free_ports(1)[0]}")
    with pytest.raises(HashfedError, match="No Ray cluster answers"):
        study.run_study(file, variants(file, []), file.parent, options)
