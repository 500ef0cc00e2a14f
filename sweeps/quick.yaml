# A first look: bits about φ at each window radius, from short trials.
name: quick
dataset: pdb-nr
grid:
  radius: [0, 1, 2, 4, 8, 16]
training:
  train_chains: 3276
  max_epochs: 12
  patience: 3
