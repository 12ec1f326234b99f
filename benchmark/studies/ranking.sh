# The paper's ranking at full length: walker-run under strong noise, where the seven methods score from 24 to 761.
algos=(simsr sac dbc mico rdbc rap deepmdp)
envs=(walker-run)
noises=(gaussian:8)
seeds=(1)
