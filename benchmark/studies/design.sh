# Do LayerNorm, the target trick and the Huber loss help?
algos=("${all_methods[@]}" "rdbc --target-trick" "rdbc --metric-loss huber")
variants=(--no-layer-norm --layer-norm)
envs=("${case_tasks[@]}")
noises=(gaussian:8)
seeds=("${state_seeds[@]}")
