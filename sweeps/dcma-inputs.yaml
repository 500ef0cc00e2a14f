# The input ablation of Zhang et al. 2024 (their Figure 4), on a dataset such as dcma.yaml needs.
name: dcma-inputs
model: dcma
grid:
  input: [sequence, pssm, hhm, sequence+pssm, sequence+hhm, pssm+hhm, sequence+pssm+hhm]
  seed: [0, 1, 2]
training:
  require: hhm
