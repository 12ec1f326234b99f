#!/usr/bin/env bash
# Runs a study's grid of methods, tasks, noises and seeds. Written for bash 3.2, which macOS ships.
set -eo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
root=$(dirname "$here")
readonly here root
# shellcheck source=benchmark/_sweep/runs.sh
source "$here/_sweep/runs.sh"
# shellcheck source=benchmark/_sweep/slurm.sh
source "$here/_sweep/slurm.sh"
# shellcheck source=benchmark/_sweep/grid.sh
source "$here/_sweep/grid.sh"

usage() {
  cat <<TEXT
usage: sweep.sh STUDY [options] [-- script flags]

STUDY is a file like those in benchmark/studies, or one of: $(cd "$here/studies" && echo *.sh | sed 's/\.sh//g')

  --algos NAME...            methods; any algos/NAME_continuous.py, or the path of a script
  --envs ID...               tasks
  --seeds N...               the seeds themselves
  --noises KIND[:SIZE[:DIM]]...  such as gaussian:4, gaussian:1:64, camera:0.2, video or none
  --background-dir DIR       for image, video and dcs runs
  --eval-background-dir DIR  held-out clips, for an OOD evaluation
  --jobs N                   runs at once (default: one per GPU, else per core, as memory allows; under Slurm, no limit)
  --out DIR                  where runs go (default: runs/STUDY)
  --compile                  compile each run's update; long runs on the CPU do so anyway
  --redo                     set aside the runs of another version of their script, and run them again
  --dry-run                  print one command per run
  --status                   count done, running (or queued), failed and missing runs
  --slurm                    submit job arrays
  --sbatch OPTION            with --slurm, pass one option to sbatch; may be repeated
  --runs-per-gpu N           with --slurm, runs that share one array task (default: 1)
  --max-queued N             with --slurm, keep your queued and running jobs within N

The environment variable PYTHON chooses the interpreter.
TEXT
}

die() {
  printf 'error: %s\n' "$*" >&2
  exit 2
}

load_study() {
  local text file=$here/studies/$1.sh
  [[ -f $file ]] || file=$1
  [[ -f $file ]] || die "there is no study $1. sweep.sh --help lists them."
  # shellcheck source=benchmark/_sweep/sets.sh
  source "$here/_sweep/sets.sh"
  algos=() envs=() seeds=() noises=() variants=("") flags=()
  text=$(tr -d '\r' <"$file") # a study is shell code; an editor may have added Windows line ends and a byte-order mark
  text=${text#$'\xef\xbb\xbf'}
  "$BASH" -n <<<"$text" || die "the study $file is not valid shell. Mend that line, and save it as UTF-8."
  trap 'die "the study $file failed at: $BASH_COMMAND"' ERR
  eval "$text"$'\n:' >&2 # its last line may be a false test
  trap - ERR
}

# Sets $method. A script that is given by its path is noted, and its method is named after it.
adopt() {
  method=$1
  [[ $1 == *.py ]] || return 0
  scripts+=("$(absolute "$1")") method=$(method_of "$1")
  [[ $method != *[[:space:]]* ]] || die "the name of the script $1 has a space. Rename it."
}

# In a study too, an entry of algos may begin with a script's path.
adopt_study_scripts() {
  local index name method
  for index in "${!algos[@]}"; do
    name=${algos[index]%% --*}
    adopt "$name"
    algos[index]=$method${algos[index]#"$name"}
  done
}

# Keep the study's entries for these methods, flags included, and add the methods that it lacks.
narrow_algos() {
  local name method entry found chosen=()
  for name; do
    found=
    adopt "$name"
    for entry in "${algos[@]}"; do
      if [[ ${entry%% *} == "$method" ]]; then chosen+=("$entry") found=1; fi
    done
    [[ $found ]] || chosen+=("$method")
  done
  algos=("${chosen[@]}")
}

read_options() {
  local option values
  while (($#)); do
    option=$1 values=()
    shift
    if [[ $option == --?*=* ]]; then set -- "${option#*=}" "$@" && option=${option%%=*}; fi
    case $option in
      --algos | --envs | --seeds | --noises)
        while (($#)) && [[ $1 != --* ]]; do values+=("$1") && shift; done
        ((${#values[@]})) || die "$option needs at least one value." ;;
      --background-dir | --eval-background-dir | --jobs | --out | --sbatch | --runs-per-gpu | --max-queued)
        [[ $1 ]] || die "$option needs a value."
        values=("$1") && shift ;;
    esac
    case $option in
      --algos) narrow_algos "${values[@]}" ;;
      --envs) envs=("${values[@]}") ;;
      --seeds) seeds=("${values[@]}") ;;
      --noises) noises=("${values[@]}") ;;
      --background-dir) clips=("$option" "$(absolute "${values[0]}")") ;;
      --eval-background-dir) eval_clips=("$option" "$(absolute "${values[0]}")") ;;
      --jobs) jobs=${values[0]} ;;
      --out) out=${values[0]} ;;
      --sbatch) sbatch_options+=("${values[0]}") ;;
      --runs-per-gpu) per_task=${values[0]} ;;
      --dry-run | --status) mode=${option#--} ;;
      --slurm) slurm=1 ;;
      --max-queued) max_queued=${values[0]} ;;
      --compile) compile=(--compile) ;;
      --redo) stale=redo ;;
      -h | --help) usage && exit ;;
      --) flags+=("$@") && break ;;
      *) die "unknown option $option. Flags for the scripts go after --; see sweep.sh --help." ;;
    esac
  done
}

absolute() {
  if [[ $1 == /* ]]; then printf %s "$1"; else printf %s "$PWD/$1"; fi
}

check_options() {
  local value noise_form='^[a-z-]+(:[0-9.e-]+(:[0-9]+)?)?$'
  ((${#algos[@]} && ${#envs[@]} && ${#seeds[@]} && ${#noises[@]})) ||
    die "the study $study must set the arrays algos, envs, noises and seeds."
  for value in "${algos[@]}"; do
    value=$(script_of "${value%% *}")
    [[ -f $value ]] || die "--algos: there is no ${value#"$root"/}."
  done
  for value in "${scripts[@]}"; do
    [[ $(script_of "$(method_of "$value")") -ef $value ]] || die "--algos: two scripts have the name of $value."
  done
  for value in "${seeds[@]}"; do
    [[ $value =~ ^(0|[1-9][0-9]*)$ ]] || die "--seeds takes whole numbers with spaces between, not $value."
  done
  for value in "${noises[@]}"; do
    [[ $value =~ $noise_form ]] || die "--noises takes KIND[:SIZE[:DIM]], such as gaussian:4, not $value."
    if [[ $mode == run && $value =~ $with_clips ]] && ((${#clips[@]} == 0)); then
      die "the noise $value needs --background-dir. benchmark/sample_backgrounds.py makes a folder for a first try."
    fi
  done
  for value in "${flags[@]}"; do
    case ${value%%=*} in
      --seed | --env[-_]id | --run[-_]dir | --noise | --noise[-_]std | --noise[-_]dim | *background[-_]dir)
        die "$value differs from run to run. Before --, use --seeds, --envs, --out, --noises or --background-dir." ;;
      --noise[-_]scale)
        [[ ! ${noises[*]} =~ $with_scale ]] || die "--noises gives a scale already. Leave out $value." ;;
      -h | --help) die "for a script's flags, run it alone: python algos/sac_continuous.py --help" ;;
    esac
  done
  for value in "${jobs:-1}" "${per_task:-1}" "${max_queued:-1}"; do
    [[ $value =~ ^[1-9][0-9]*$ ]] || die "--jobs, --runs-per-gpu and --max-queued take 1 or more, not $value."
  done
  [[ $slurm || ! $per_task$max_queued${sbatch_options[*]} ]] ||
    die "--sbatch, --runs-per-gpu and --max-queued need --slurm."
}

# Print the counts and the failed runs' logs, and leave the commands still to run in $work/todo.
survey() {
  local queued line finished=0 running=0 failed=0 missing=0
  mark_queued >"$work/marked"
  while read -r queued line; do
    inspect_run "$line"
    [[ $queued == 0 || $state == finished ]] || state=running
    case $state in
      finished) finished=$((finished + 1)) && continue ;;
      running) running=$((running + 1)) && continue ;;
      failed) failed=$((failed + 1)) && printf 'failed: %s\n' "$folder/log.txt" ;;
      missing) missing=$((missing + 1)) ;;
    esac
    printf '%s\n' "$line" >&3
  done <"$work/marked" 3>"$work/todo"
  echo "$finished done, $running running, $failed failed, $missing missing"
}

# Name the runs that another version of their script made, or with --redo set them aside.
check_versions() {
  local queued line
  mark_queued | while read -r queued line; do
    inspect_run "$line"
    [[ $queued == 1 || $state == running ]] || printf '%s\0' "$script" "$folder"
  done | "$python" "$here/_sweep/stale.py" "$1"
}

case $1 in "" | -h | --help) usage && exit $(($# == 0 ? 2 : 0)) ;; esac
load_study "$1" # first, so that its own variables cannot replace the sweep's
study=$(basename -- "$1" .sh) mode=run slurm="" jobs="" per_task="" clips=() eval_clips=() sbatch_options=()
max_queued="" compile=() scripts=() stale=name
out=runs/$study python=${PYTHON:-python3}
[[ $PYTHON$VIRTUAL_ENV$CONDA_PREFIX || ! -x $root/.venv/bin/python ]] || python=$root/.venv/bin/python
work=$(mktemp -d) || die "no temporary folder can be made. Set TMPDIR to one that you can write in."
trap 'rm -rf "$work"' EXIT
adopt_study_scripts
read_options "${@:2}"
check_options
name_arms
out=$(absolute "${out%/}") per_task=${per_task:-1}
list_commands >"$work/all"
[[ -s $work/all ]] || die "the grid has no runs: \"wanted\" in the study $study leaves out every one of these."
if [[ $mode == status ]]; then
  check_versions name
  survey
  exit
fi

# Let the scripts check every task and setting, without going through the whole grid.
if [[ $mode == dry-run ]]; then where=nowhere; elif [[ $slurm ]]; then where=cluster; else where=here; fi
awk -F / '!seen[$(NF - 2), $(NF - 1)]++' "$work/all" | # the first run of each noise and arm
  while IFS= read -r line; do eval "set -- $line" && printf '%s\0' $(($# - 1)) "${@:2}"; done |
  "$python" "$here/_sweep/check.py" "$where" "${envs[@]}" >"$work/checked" || exit 2
if [[ $mode == dry-run ]]; then cat "$work/all" && exit; fi

check_versions "$stale"
survey | tail -n 1
[[ -s $work/todo ]] || exit 0
if [[ $slurm ]]; then
  command -v sbatch >/dev/null || die "--slurm needs sbatch, which is not on the PATH."
  submit
  exit
fi
{ read -r fitting && read -r device; } <"$work/checked" || true
run_lines "$work/todo" 1 "$(($(wc -l <"$work/todo")))" "$jobs" "$fitting" "$device"
survey
printf 'For the report: %q %q %q\n' "$python" "$here/report.py" "$out"
[[ ! -s $work/todo ]]
