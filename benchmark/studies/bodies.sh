# Beyond the paper: when does a metric help? Pilots on seed 101 chose the tasks and their lengths.
# The contrasts, each judged for every task and noise, on final return and on the mean return over the run:
#   1. Does the metric add to self-prediction?  simsr against simsr --metric-coef 0
#   2. Does it add to reward prediction?        simsr --rp-coef 1 against simsr --metric-coef 0 --rp-coef 1
#   3. Does it beat reward prediction?          simsr against simsr --metric-coef 0 --rp-coef 1
#   4. Does it beat DeepMDP?                    simsr against deepmdp --layer-norm
# Exploratory: the rank correlation of final return with the probe's DF and state_r2, over a task's runs with bodies.
algos=(simsr "simsr --metric-coef 0" "simsr --rp-coef 1" "simsr --metric-coef 0 --rp-coef 1" "deepmdp --layer-norm")
envs=(cartpole-swingup cheetah-run)
noises=(bodies gaussian:2:40) # the control has the size of eight cartpoles' states, and about their spread
seeds=(1 2 3 4 5)
variants=("--total-timesteps 60000" "--total-timesteps 100000")

wanted() {
  case $4 in
    cartpole-swingup) [[ $3 == *" 60000" ]] ;;
    *) [[ $3 == *" 100000" && $2 == bodies ]] ;;
  esac
}
