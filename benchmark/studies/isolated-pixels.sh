# How well does a metric denoise alone, on the five noisy backgrounds? The grid is our choice.
algos=("${metric_methods[@]}")
envs=("${pixel_tasks[@]}")
noises=(gaussian image image-gray video video-gray)
seeds=("${pixel_seeds[@]}")
flags=(--obs pixels --isolated)
