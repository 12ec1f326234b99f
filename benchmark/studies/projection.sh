# Does mixing the noise into the state by a random matrix hurt?
algos=("${all_methods[@]}")
envs=("${case_tasks[@]}")
noises=(projection:{0.2,2,4,8})
seeds=("${state_seeds[@]}")
flags=(--layer-norm)
