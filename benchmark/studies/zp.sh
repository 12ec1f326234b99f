# What does SimSR owe to self-prediction? The paper's draft gives no noise level; 8 is our choice.
algos=(simsr "simsr --basic" "simsr --basic --zp-coef 0" "simsr --rp-coef 1")
envs=("${case_tasks[@]}")
noises=(gaussian:8)
seeds=("${state_seeds[@]}")
