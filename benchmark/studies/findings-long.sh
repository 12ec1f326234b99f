# On the paper's own case task, does a metric add anything to self-prediction and normalisation?
algos=(simsr "simsr --metric-coef 0" deepmdp "deepmdp --layer-norm")
envs=(finger-turn_hard)
noises=(gaussian:8)
seeds=(1 2 3)
flags=(--total-timesteps 1000000)
