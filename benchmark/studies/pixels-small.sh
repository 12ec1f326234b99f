# At the pixel demo's size: do agents fail on other images, is gray video harder, and does a metric add to shifts?
algos=(sac simsr)
envs=(cartpole-swingup)
noises=(image video-gray none)
seeds=(1 2 3)
flags=(
  --obs pixels --image-size 32 --camera 1 --shadow-size 128 --image-shift 2 --batch-size 64 --hidden-dim 256
  --replay-ratio 1 --total-timesteps 25000 --eval-frequency 5000 --checkpoint-frequency 5000
)

# SimSR runs only where the background changes in training, which gives its metric something to drop.
wanted() { [[ $1 != simsr || $2 == video-gray ]]; }
