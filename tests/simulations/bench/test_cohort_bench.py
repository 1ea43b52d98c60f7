from hashfed_sim.bench import cohort
from hashfed_sim.bench.options import Options


def test_the_quick_run_sets_every_method_beside_the_others(public_data):
    for table in cohort.run(Options(public_data, quick=True, only=("accuracy",))):
        records = table.records()
        assert [record["Method"] for record in records] == ["pooled", *["alone", "FedAvg", "cohort"] * 3]
        assert all(0.05 < record["MAP"] < 1 for record in records)
        assert all(
            (record["MB sent"] > 0) == (record["Method"] in ("FedAvg", "cohort")) for record in records
        )
