# Beyond the paper: a linear filter against projected noise, with the noise-free task as the ceiling.
algos=(simsr "simsr --obs-filter whiten" "simsr --obs-filter cca" "sac --obs-filter cca")
envs=(cheetah-run walker-walk finger-spin)
noises=(projection:8 none)
seeds=(1 2)
flags=(--total-timesteps 50000)
wanted() { [[ $2 != none || $3 != *--obs-filter* ]]; }
