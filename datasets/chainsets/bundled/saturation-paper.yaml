# The second dataset of Harkiolakis 2026: 8,589 X-ray chains, with no 30% cluster across splits.
# Bring a PISCES list (25% identity, 2.0 Å, R 0.25) and, for the paper's splits, RCSB's clusters:
#
#   torsweep build saturation-paper cullpdb.txt --clusters clusters-by-entity-30.txt --out set.arrow
methods: [x-ray]
max_resolution: 2.0
max_r_factor: 0.25
modified: unscored
ss3: records
