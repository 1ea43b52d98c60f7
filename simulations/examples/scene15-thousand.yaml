# A thousand owners share two descriptors of the same scenes (Fei-Fei and Perona 2005, Lazebnik et al. 2006).
# Most have a few training rows, and some have none. Run it with `--runtime ray`.
name: scene15-thousand
classes: 15
owners:
  - name: site
    split: {owners: 1000, by: dirichlet, alpha: 0.05, min_rows: 0}
    cohort: {name: all, strategy: FedAdam, rounds: 40, fraction: 0.05, width: 96}
    train: &scenes
      features:
        view0: ../../data/scene15/Scene-15.mat:X.0
        view1: ../../data/scene15/Scene-15.mat:X.1
      labels: ../../data/scene15/Scene-15.mat:Y
      rows: row % 5 != 4
    queries: {<<: *scenes, rows: row % 5 == 4}
    items: {<<: *scenes, rows: row % 5 == 4}
