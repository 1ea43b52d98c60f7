from hashfed_sim.soak.trial import run_soak


def test_nothing_is_lost_or_doubled_through_kills_and_each_accident():
    (kills, recovered), faults = run_soak(kills=3, seed=1, accidents=6)
    assert not faults, "\n".join(faults)
    assert sum(times for _, times in kills.rows) == 9
    assert all(row["Own items"] == row["Found"] > 400 for row in recovered.records())


def test_nothing_is_lost_when_postgresql_and_the_added_broker_are_killed(postgres, monkeypatch):
    monkeypatch.setattr("hashfed_sim.soak.faults._VICTIMS", [])
    (kills, recovered), faults = run_soak(kills=3, seed=1, postgres=True)
    assert not faults, "\n".join(faults)
    assert {victim for victim, _ in kills.rows} == {"PostgreSQL", "added-broker"}
    assert all(row["Own items"] == row["Found"] > 400 for row in recovered.records())
