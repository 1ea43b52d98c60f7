# Nine methods on two descriptors of the same scenes (Fei-Fei and Perona 2005, Lazebnik et al. 2006), which five
# owners share unevenly. Every fifth row is held out, as queries and as items. The methods' settings were chosen
# on validation rows, as docs/benchmarks.md describes.
name: scene15-methods
classes: 15
sweep:
  seed: [0, 1, 2]
  split.alpha: [0.05, 0.3, 1]
  bits: [16, 64]
methods:
  Alone: {baseline: alone}
  FedAvg:
    cohort: {strategy: FedAvg, learning_rate: 0.5, temperature: 1.5}
  FedProx:
    cohort: {strategy: FedProx, learning_rate: 0.5, temperature: 1.5, options: {proximal_mu: 0.03}}
  FedAdam:
    cohort: {strategy: FedAdam, batch_size: 256, temperature: 1.5, options: {eta: 0.03}}
  Cohort: {}
  Pooled: {baseline: pooled}
  CCA-ITQ: {baseline: cca-itq}
  DCMH: {baseline: dcmh, training.epochs: 60, training.batch_size: 20}
  CSQ: {baseline: csq, training.epochs: 60}
owners:
  - name: site
    split: {owners: 5, by: dirichlet, min_rows: 0}
    cohort: {name: all, rounds: 60}
    # Every method but CCA has the same network for each modality, and nothing besides.
    model: mhn
    training: {kernel: false}
    train: &scenes
      features:
        view0: ../../data/scene15/Scene-15.mat:X.0
        view1: ../../data/scene15/Scene-15.mat:X.1
      labels: ../../data/scene15/Scene-15.mat:Y
      rows: row % 5 != 4
    queries: {<<: *scenes, rows: row % 5 == 4}
    items: {<<: *scenes, rows: row % 5 == 4}
