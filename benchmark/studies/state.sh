# Every method on 20 state tasks, against the noise's level and its dimension.
algos=("${all_methods[@]}")
envs=("${state_tasks[@]}")
noises=(gaussian:{0.2,1,2,4,8} gaussian:1:{2,16,64,128})
seeds=("${state_seeds[@]}")
