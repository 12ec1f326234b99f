# Beyond the paper: noise that is predictable, but has no bearing on reward. The early study is the same at C = 0.
algos=("${all_methods[@]}" "simsr --metric-coef 0" "simsr --obs-filter cca")
envs=(cartpole-swingup)
noises=(gaussian:4)
seeds=(1 2 3)
flags=(--total-timesteps 50000 --noise-correlation 0.9)
