# Three descriptors of the same scenes (Fei-Fei and Perona 2005, Lazebnik et al. 2006), one for each owner.
# Every fifth row is held out, as queries and as items.
name: scene15
classes: 15
bits: 64
owners:
  - name: owner0
    train: &owner0
      features:
        view0: ../../data/scene15/Scene-15.mat:X.0
      labels: ../../data/scene15/Scene-15.mat:Y
      rows: row % 5 != 4
    queries: {<<: *owner0, rows: row % 5 == 4}
    items: {<<: *owner0, rows: row % 5 == 4}
  - name: owner1
    train: &owner1
      features:
        view1: ../../data/scene15/Scene-15.mat:X.1
      labels: ../../data/scene15/Scene-15.mat:Y
      rows: row % 5 != 4
    queries: {<<: *owner1, rows: row % 5 == 4}
    items: {<<: *owner1, rows: row % 5 == 4}
  - name: owner2
    train: &owner2
      features:
        view2: ../../data/scene15/Scene-15.mat:X.2
      labels: ../../data/scene15/Scene-15.mat:Y
      rows: row % 5 != 4
    queries: {<<: *owner2, rows: row % 5 == 4}
    items: {<<: *owner2, rows: row % 5 == 4}
