# Which of the paper's findings on state show early in training? The arms are in order of importance.
algos=(
  simsr "simsr --metric-coef 0" "simsr --basic" "simsr --basic --zp-coef 0" deepmdp "deepmdp --layer-norm"
  sac "sac --layer-norm" "simsr --rp-coef 1" "simsr --isolated" "simsr --isolated --layer-norm" "mico --isolated"
  rdbc "rdbc --metric-loss huber" "rdbc --target-trick" mico dbc rap
)
envs=(cheetah-run)
noises=(gaussian:8)
seeds=(1 2 3)
flags=(--total-timesteps 150000)
