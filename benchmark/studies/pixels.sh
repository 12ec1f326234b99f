# Every method on 14 pixel tasks and six backgrounds. --eval-background-dir adds OOD.
algos=("${all_methods[@]}")
envs=("${pixel_tasks[@]}")
noises=(none gaussian image image-gray video video-gray)
seeds=("${pixel_seeds[@]}")
flags=(--obs pixels)
