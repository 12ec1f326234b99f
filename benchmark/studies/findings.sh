# Which of the paper's findings on state show early in training? The arms are in order of importance.
algos=(
  simsr "simsr --metric-coef 0" "simsr --basic" "simsr --basic --zp-coef 0" deepmdp "deepmdp --layer-norm"
  "simsr --rp-coef 1" rdbc "rdbc --metric-loss huber" "rdbc --target-trick"
  "simsr --isolated" "simsr --isolated --layer-norm" "mico --isolated" sac "sac --layer-norm" mico dbc rap
)
envs=(cheetah-run)
noises=(gaussian:8 gaussian:1:128 projection:0.2 projection:8)
seeds=(1 2 3)
flags=(--total-timesteps 150000)

# Plain SimSR alone runs under the other noises.
wanted() { [[ $2 == gaussian:8 || $1$3 == simsr ]]; }
