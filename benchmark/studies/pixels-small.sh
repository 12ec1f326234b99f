# The paper's five findings on pixels, at a size that a CPU can train. Pilots on seeds 101 and 102 chose the task.
# The contrasts are the five claims in benchmark/_report/claims.py, on final return:
#   1. RAP leads each other method, on gray video.
#   2. Gray video is no harder than a clean background, for SAC.
#   3. Gaussian pixels are harder than each other background, for SAC.
#   4. SAC trained on one image fails on others.
#   5. Colour widens the gap between training's clips and held-out ones, for SAC.
# Each method is also set against SAC on gray video: on final return, on the mean return over the run, and on DF.
algos=(sac simsr rap deepmdp dbc rdbc mico)
envs=(walker-stand)
noises=(video-gray none image video gaussian)
seeds=(1 2 3)
flags=(
  --obs pixels --image-size 32 --action-repeat 4 --shadow-size 128 --image-shift 2 --batch-size 64 --hidden-dim 256
  --replay-ratio 1 --total-timesteps 30000 --eval-frequency 5000 --checkpoint-frequency 5000
)

wanted() { [[ $1 == sac || $2 == video-gray ]]; }
