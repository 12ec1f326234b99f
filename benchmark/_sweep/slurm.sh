# shellcheck shell=bash disable=SC2154
# The part of sweep.sh that talks to Slurm. It reads sweep.sh's options.

# The user's tasks, in hidden partitions too, and as TASK@CLUSTER on the other clusters that this sweep has used.
queued_tasks() {
  local cluster options=(--noheader --all --array --user="$UID" --format=%i)
  squeue "${options[@]}"
  awk 'split($1, id, "@") == 2 && !seen[id[2]]++ { print id[2] }' "$out/slurm/tasks" | while read -r cluster; do
    squeue "${options[@]}" --clusters="$cluster" | awk -v cluster="$cluster" '!/^CLUSTER/ { print $1 "@" cluster }'
  done
}

# Every command, after a 1 if a task in Slurm's queue holds its folder, and else a 0.
mark_queued() {
  : >"$work/queue"
  if [[ -f $out/slurm/tasks ]] && command -v squeue >/dev/null; then
    queued_tasks | awk '
      FILENAME != "-" && ($1 in queued) { sub(/^[^ ]* /, ""); print }
      FILENAME == "-" { queued[$1] }' - "$out/slurm/tasks" >"$work/queue"
  fi
  awk '{ folder = $0; sub(/.* --run-dir /, "", folder) }
    FILENAME == "-" { queued[folder]; next }
    { print (folder in queued), $0 }' - "$work/all" <"$work/queue"
}

# What sbatch says at a limit on a user's jobs, on an array's tasks, and on all jobs.
full='(Max|Grp)Submit|Invalid job array specification|Resource temporarily unavailable|MaxJobCount'

# submit_array FIRST COUNT: sets $job and $cluster. Fails if a limit on jobs refuses it, and ends the sweep on other errors.
submit_array() {
  job=$(sbatch --parsable --array="0-$(($2 - 1))$limit" --cpus-per-task="$per_task" --job-name="$study" \
    "${after[@]}" --output="${out//\%/%%}/slurm/%A_%a.txt" "${sbatch_options[@]}" \
    "$here/slurm.sbatch" "$here" "$list" "$1" "$per_task" 2>"$work/said") || job=
  if [[ ! $job ]] && grep -qE "$full" "$work/said"; then return 1; fi
  cat "$work/said" >&2
  [[ $job ]] || die "sbatch refused the job; see its message above."
  job=$(tr -d '\r' <<<"$job" | sed 's/^Submitted batch job //; s/ on cluster /;/' | grep -E '^[0-9]+(;[^ ]+)?$' | tail -n 1) ||
    die "sbatch took a job but printed no id, so the sweep cannot track it. Cancel it: scancel --name=$study"
  IFS=';' read -r job cluster <<<"$job" # a cluster may print a banner around that line
}

# Arrays of at most MaxArraySize tasks. Under --jobs each waits for the one before, so the limit holds over all.
submit() {
  local list config most size runs tasks room job cluster first=0 limit="" after=()
  mkdir -p "$out/slurm"
  list=$(mktemp "$out/slurm/commands.XXXXXX")
  cat "$work/todo" >"$list"
  touch "$out/slurm/tasks"
  config=$(scontrol show config)
  size=$(awk '$1 == "MaxArraySize" { print $3 }' <<<"$config")
  ((size > 0)) || die "this Slurm does not allow job arrays (MaxArraySize is ${size:-unknown})."
  if [[ $config =~ max_array_tasks=([0-9]+) ]] && ((BASH_REMATCH[1] < size)); then size=${BASH_REMATCH[1]}; fi
  runs=$(wc -l <"$list")
  tasks=$(((runs + per_task - 1) / per_task))
  if [[ $max_queued ]]; then
    room=$((max_queued - $(queued_tasks | sort -u | wc -l)))
    ((tasks <= room)) || tasks=$room
  fi
  most=$(awk '$1 == "MaxJobCount" { print $3 }' <<<"$config")
  if [[ $most ]]; then # sbatch would retry for minutes before it refused
    room=$((most - 1 - $(squeue --noheader --all --array --states=all --format=%i | wc -l)))
    ((tasks <= room)) || tasks=$room
  fi
  if [[ $jobs ]]; then
    limit=%$((jobs < per_task ? 1 : jobs / per_task))
    job=$(awk -F_ 'END { print $1 }' "$out/slurm/tasks") # an earlier sweep's last array
    if [[ $job && $'\n'$(queued_tasks) == *$'\n'"$job"_* ]]; then after=(--dependency="afterany:$job"); fi
  fi
  while ((first < tasks && size > 0)); do
    ((size <= tasks - first)) || size=$((tasks - first))
    if ! submit_array "$first" "$size"; then
      size=$((size / 2)) # Slurm refuses an array whole, and does not say how much would fit
      continue
    fi
    awk -v job="$job" -v at="${cluster:+@$cluster}" -v first="$first" -v size="$size" -v runs="$per_task" \
      '{ task = int((NR - 1) / runs) - first } 0 <= task && task < size { print job "_" task at, $0 }' \
      "$list" >>"$out/slurm/tasks"
    echo "submitted job array $job, with $size tasks"
    first=$((first + size))
    [[ ! $limit ]] || after=(--dependency="afterany:$job")
  done
  ((size > 0)) || grep -m 1 -E "$full" "$work/said" >&2 # which limit it was
  if ((first * per_task < runs)); then
    echo "$((runs - first * per_task)) runs are left, at the limit on queued jobs. Run this again later to go on."
  fi
}
