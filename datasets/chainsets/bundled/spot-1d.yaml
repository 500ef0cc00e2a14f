# The selection rules of SPOT-1D (Hanson et al. 2019), as Zhang et al. 2024 report them. Its limit
# of 1 on R-free excludes nothing, and its 25% identity is the list's: bring one from PISCES.
#
#   torsweep build spot-1d cullpdb.txt --out spot.arrow
max_resolution: 2.5
max_length: 700
