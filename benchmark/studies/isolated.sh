# How well does a metric denoise alone? Its co-trained twins are in the design study. The noise level is our choice.
algos=("${metric_methods[@]}")
variants=(--no-layer-norm --layer-norm)
envs=("${case_tasks[@]}")
noises=(gaussian:8)
seeds=("${state_seeds[@]}")
flags=(--isolated)
