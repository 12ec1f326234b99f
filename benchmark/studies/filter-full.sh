# Beyond the paper: the filter at full length, on the task of the ranking study.
algos=("simsr --obs-filter cca")
envs=(walker-run)
noises=(projection:8)
seeds=(1)
