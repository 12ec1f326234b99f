# Fig. 7: isolated metric estimation. Its co-trained row comes from the design study. The noise level is our choice.
algos=("${metric_methods[@]}")
variants=(--no-layer-norm --layer-norm)
envs=("${case_tasks[@]}")
noises=(gaussian:8)
seeds=("${state_seeds[@]}")
flags=(--isolated)
