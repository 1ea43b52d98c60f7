from hashfed_sim.soak.trial import run_soak


def test_nothing_is_lost_or_doubled_through_random_kills():
    (kills, recovered), faults = run_soak(kills=5, seed=1)
    assert faults == []
    assert sum(times for _, times in kills.rows) == 5
    assert all(row["Own items"] == row["Found"] > 400 for row in recovered.records())
