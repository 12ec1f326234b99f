# Sec. 5.3: isolated metric estimation on the five noisy backgrounds. The grid is our choice.
algos=("${metric_methods[@]}")
envs=("${pixel_tasks[@]}")
noises=(gaussian image image-gray video video-gray)
seeds=("${pixel_seeds[@]}")
flags=(--obs pixels --isolated)
