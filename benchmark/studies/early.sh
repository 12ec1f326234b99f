# The runs in benchmark/results: the first 50,000 steps of every method, and of two isolated ones.
algos=("${all_methods[@]}" "mico --isolated" "simsr --isolated")
envs=(cartpole-swingup)
noises=(gaussian:4)
seeds=(1 2 3)
flags=(--total-timesteps 50000)
