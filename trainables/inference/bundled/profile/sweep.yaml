# Trains the bundled model `profile`. scripts/build_predictor_set.py makes the dataset:
#   torsweep run sweep.yaml --set dataset=predictor-set.arrow
name: predictor-profile
model: residual
training:
  input: sequence+profile
  width: 96
  stages: 2
  profile_noise: 0.25
  optimiser: muon
  learning_rate: 0.004
  schedule: decay
  max_epochs: 6
  batch_chains: 32
