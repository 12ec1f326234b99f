# shellcheck shell=bash disable=SC2034
# The study's methods, tasks and seeds, for the files in studies/ to use.
all_methods=(sac deepmdp dbc rdbc mico simsr rap)
metric_methods=(dbc rdbc mico simsr rap)
state_tasks=(
  acrobot-swingup ball_in_cup-catch cartpole-{balance,balance_sparse,swingup,swingup_sparse} cheetah-run
  finger-{spin,turn_easy,turn_hard} hopper-{hop,stand} pendulum-swingup quadruped-{run,walk} reacher-{easy,hard}
  walker-{run,stand,walk}
)
pixel_tasks=(
  ball_in_cup-catch cartpole-{balance,balance_sparse,swingup,swingup_sparse} cheetah-run finger-spin hopper-hop
  pendulum-swingup point_mass-easy reacher-easy walker-{run,stand,walk}
)
case_tasks=(finger-turn_easy finger-turn_hard quadruped-run)
state_seeds=(0 1 2 11 13 17 127 131 171 1313 7311 13131)
pixel_seeds=(1 13 131 1313 13131)

# wanted METHOD NOISE FLAGS TASK: a study may define its own, to leave out cells. FLAGS are the method's own.
wanted() { true; }
