# A first sweep, for two cores: SAC and SimSR early in training, under weak and strong noise.
algos=(sac simsr)
envs=(cartpole-swingup)
noises=(gaussian:1 gaussian:4)
seeds=(1 2 3)
flags=(--total-timesteps 15000 --eval-frequency 5000 --checkpoint-frequency 5000)
