from hashfed_sim.bench import cohort
from hashfed_sim.bench.options import BenchOptions


def test_owners_of_disjoint_classes_regain_the_pooled_accuracy_only_together(public_data, monkeypatch):
    monkeypatch.setattr(cohort, "_SPLITS", {"disjoint classes": "classes"})
    for table in cohort.run(BenchOptions(public_data, quick=True, only=("accuracy",))):
        pooled, alone, averaged, together = table.records()
        assert pooled["MAP"] > 0.24
        assert alone["Of pooled"] < 0.75 < 0.8 < averaged["Of pooled"] and together["Of pooled"] > 0.9
        assert pooled["MB sent"] == alone["MB sent"] == 0 < min(averaged["MB sent"], together["MB sent"])
