# shellcheck shell=bash disable=SC2034
# Runs a list of commands in parallel, and keeps each run's state. Shared by sweep.sh and slurm.sbatch.
#
# A command is one quoted line that ends in its run's folder. There, log.txt holds its output, and state.txt one of:
#   finished FLAGS    running HOST PID SLURM_TASK    failed FLAGS
# When a finished run refuses other flags, its "finished" line stays below the "failed" one.
#
# A run also holds a lease on its folder, which is what keeps two runs apart. It cannot replace the "running" line: a
# run takes it only after its imports, a killed run leaves it behind for a while, and a user's own script may have none.

# Not $SLURM_JOB_ID: for an array's last task, Slurm takes that to mean the whole array.
slurm_task=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
slurm_task=${slurm_task:-$SLURM_JOB_ID}

# Sets $script, $folder, $signature (the flags) and $state: finished, running, failed or missing.
inspect_run() {
  local detail earlier host pid job
  eval "set -- $1"
  script=$2 folder=${!#} state=missing
  [[ $3 != --compile ]] || shift # compiled or not, it is the same run
  printf -v signature '%q,' "${@:3:$#-4}"
  [[ -f $folder/state.txt ]] || return 0
  { read -r state detail || state=missing; read -r earlier || true; } <"$folder/state.txt"
  [[ $earlier != "finished $signature" ]] || state=finished detail=$signature
  if [[ $state == finished ]]; then # under other flags, the script decides whether to go on or to refuse
    [[ $detail == "$signature" && -f $folder/eval.csv ]] || state=missing
  elif [[ $state == running ]]; then # unless it was killed
    read -r host pid job <<<"$detail"
    if [[ $job && $job != "$slurm_task" ]]; then
      [[ $(squeue --noheader --states=RUNNING --jobs="$job" 2>/dev/null) ]] || state=missing
    else
      [[ $host == "$HOSTNAME" && $(ps -ww -p "$pid" -o command=) == *"${script##*/}"* ]] || state=missing
    fi
  fi
}

# run_line LIST SLOTS GPUS NUMBER: one run, in the first free slot. Slots are dealt out to the GPUs in turn.
run_line() {
  local line slots=$2 slot=0 gpus egl pid earlier config status=0
  line=$(sed -n "$4p" "$1")
  [[ $line ]] || return 0
  inspect_run "$line"
  [[ $state == failed || $state == missing ]] || return 0
  until ln -s $$ "$slots/$slot" 2>/dev/null; do
    [[ -d $slots ]] || return 1
    slot=$((slot + 1))
  done
  trap 'kill $pid 2>/dev/null; wait; rm -f "$slots/$slot"; exit' TERM HUP
  [[ ! -e $slots/stop ]] || kill $$
  IFS=, read -ra gpus <<<"$3"
  eval "set -- $line"
  mkdir -p "$folder"
  if ((${#gpus[@]})); then
    export CUDA_VISIBLE_DEVICES=${gpus[slot % ${#gpus[@]}]}
    # Render on that GPU too, if EGL has it. If the CPU draws instead, the run's log says so.
    egl=${MUJOCO_EGL_DEVICE_ID:-$("$1" "$(dirname "${BASH_SOURCE[0]}")/egl_device.py" 2>/dev/null)}
    if [[ $egl ]]; then
      export MUJOCO_EGL_DEVICE_ID=$egl
    else
      echo "EGL does not list this run's GPU, so any frames are drawn on another device." >>"$folder/log.txt"
    fi
  fi
  earlier=$(grep -s ^finished "$folder/state.txt") config=$(cat "$folder/config.json" 2>/dev/null)
  OMP_NUM_THREADS=${OMP_NUM_THREADS:-1} "$@" >>"$folder/log.txt" 2>&1 &
  pid=$!
  echo "running $HOSTNAME $pid $slurm_task" >"$folder/state.txt"
  wait "$pid" || status=$?
  case $status in
    0) state=finished ;;
    130 | 143) state=missing ;; # interrupted
    *) state=failed ;;
  esac
  [[ $state == failed && $config == "$(cat "$folder/config.json" 2>/dev/null)" ]] || earlier=
  printf '%s %s\n%s\n' "$state" "$signature" "$earlier" >"$folder/state.txt"
  printf '%s %s\n' "$state" "$folder"
  rm "$slots/$slot"
}

stop_runs() {
  local slot
  touch "$slots/stop"
  kill "$xargs" 2>/dev/null || true
  for slot in "$slots"/[0-9]*; do
    while [[ -L $slot ]] && kill "$(readlink "$slot")" 2>/dev/null; do sleep 0.2; done
  done
  rm -rf "$slots"
  exit 130
}

# run_lines LIST FIRST LAST [JOBS [MOST [DEVICE]]]: without JOBS, one run to a GPU or else to a core, but at most MOST.
run_lines() {
  local gpus count
  # The user's or Slurm's list keeps its meaning. Without one, UUIDs mean the same under any CUDA_DEVICE_ORDER.
  gpus=${CUDA_VISIBLE_DEVICES-$(nvidia-smi --query-gpu=uuid --format=csv,noheader 2>/dev/null | paste -sd, - || true)}
  [[ $gpus =~ ^([0-9]|GPU-|MIG-) && $6 != cpu ]] || gpus=
  count=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc 2>/dev/null || sysctl -n hw.ncpu) # nproc obeys both
  [[ ! $gpus ]] || count=$(tr , '\n' <<<"$gpus" | wc -l)
  if [[ ! $4 && $5 ]] && (($5 < count)); then
    count=$5
    echo "Running $count at a time, since no more of their replay buffers fit in memory. --jobs overrides that."
  fi
  slots=$(mktemp -d) || {
    echo "error: no temporary folder can be made. Set TMPDIR to one that you can write in." >&2
    exit 1
  }
  trap stop_runs INT TERM HUP
  # shellcheck disable=SC2016
  seq "$2" "$3" | xargs -n 1 -P "${4:-$((count))}" \
    "$BASH" -c 'source "$1" && run_line "${@:2}"' run "${BASH_SOURCE[0]}" "$1" "$slots" "$gpus" &
  xargs=$!
  wait "$xargs" || true
  rm -rf "$slots"
}
