# The ablation of depth and attention of Zhang et al. 2024 (their Table 5), on a dataset such as
# dcma.yaml needs.
name: dcma-structure
model: dcma
grid:
  - {modules: [4, 5, 6], seed: [0, 1, 2]}
  - {attention: false, seed: [0, 1, 2]}
training:
  input: sequence+pssm+hhm
  require: hhm
