# shellcheck shell=bash disable=SC2154
# The part of sweep.sh that turns a study's grid into commands and folders. It reads sweep.sh's options.

readonly with_clips='^(image|video|dcs)' with_scale='(camera|color|dcs):' # patterns of entries in --noises

# The flags among these words, one to a line, each in one spelling: --no-layer_norm=1 gives --layer-norm.
flag_names() {
  local word
  for word; do
    word=${word%%=*}
    word=${word//_/-}
    [[ $word != --* ]] || printf '%s\n' "${word/#--no-/--}"
  done
}

# A folder's name for each NAME, from which SPOILT removes characters. Names that would then be one get a checksum.
folder_names() {
  local spoilt=$1 name plain taken=/
  for name in "${@:2}"; do
    plain=${name// --/_}
    plain=${plain//$spoilt/-}
    [[ $taken != */"$plain"/* ]] || plain+=-$(printf %s "$name" | cksum | cut -d ' ' -f 1)
    taken+=$plain/
    printf '%s\n' "$plain"
  done
}

method_of() {
  local name=${1##*/}
  name=${name%.py}
  printf %s "${name%_continuous}"
}

# A script that --algos gave by its path comes before the one in algos/.
script_of() {
  local path
  for path in "${scripts[@]}" "$root/algos/$1_continuous.py"; do
    [[ $(method_of "$path") != "$1" ]] || break
  done
  printf %s "$path"
}

unique() {
  printf '%s\n' "$@" | awk '!seen[$0]++'
}

# Sets $arms, each a method with its own flags, and for each its folder and whether those flags must come last.
name_arms() {
  local algo variant arm words own flag clash fixed=(--env-id --seed --noise --run-dir) all=()
  [[ ! ${noises[*]} =~ (gaussian|projection): ]] || fixed+=(--noise-std)
  [[ ! ${noises[*]} =~ $with_scale ]] || fixed+=(--noise-scale)
  [[ ! ${noises[*]} =~ :[^\ ]*: ]] || fixed+=(--noise-dim)
  for algo in "${algos[@]}"; do
    for variant in "${variants[@]}"; do all+=("$algo${variant:+ $variant}"); done
  done
  arms=() arm_folders=() own_last=()
  while IFS= read -r arm; do
    read -ra words <<<"$arm"
    own=$(flag_names "${words[@]}") clash=
    for flag in $({ echo "$own" && flag_names "${fixed[@]}" "${clips[@]}" "${eval_clips[@]}"; } | sort | uniq -d); do
      die "\"$arm\" would get $flag twice, so its folder's name would mislead. Set that flag in one place."
    done
    for flag in $({ echo "$own" && flag_names --threads "${flags[@]}" | sort -u; } | sort | uniq -d); do
      clash=1
      printf 'warning: "%s" keeps its own %s, and not that of the whole sweep.\n' "$arm" "$flag" >&2
    done
    arms+=("$arm") own_last+=("$clash")
  done < <(unique "${all[@]}")
  while IFS= read -r arm; do arm_folders+=("$arm"); done < <(folder_names '[^A-Za-z0-9_.-]' "${arms[@]}")
}

# noise_flags NOISE FLAGS...: sets $setting. A run's other flags may give its OOD evaluation another kind of noise.
noise_flags() {
  local kind size dim size_flag=--noise-std ood_kind ood_form='.*--eval[-_]noise[ =]([a-z-]+)'
  IFS=: read -r kind size dim <<<"$1"
  [[ ! $1 =~ $with_scale ]] || size_flag=--noise-scale
  setting=(--noise "$kind" ${size:+"$size_flag" "$size"} ${dim:+--noise-dim "$dim"})
  ood_kind=$kind
  [[ ! ${*:2} =~ $ood_form ]] || ood_kind=${BASH_REMATCH[1]}
  [[ ! $kind =~ $with_clips ]] || setting+=("${clips[@]}")
  [[ ! $ood_kind =~ $with_clips ]] || setting+=("${eval_clips[@]}")
}

# One quoted command per run, with its folder last. Seeds are the outer loop, so a partial sweep covers the grid.
list_commands() {
  local seed env task noise arm words setting tasks=() task_folders=() paths=() cell left_out=()
  for arm in "${arms[@]}"; do paths+=("$(script_of "${arm%% *}")"); done
  while IFS= read -r env; do tasks+=("$env"); done < <(unique "${envs[@]}")
  while IFS= read -r env; do task_folders+=("$env"); done < <(folder_names '[^A-Za-z0-9_-]' "${tasks[@]}")
  for seed in "${seeds[@]}"; do
    cell=0
    for task in "${!tasks[@]}"; do
      for noise in "${noises[@]}"; do
        for arm in "${!arms[@]}"; do
          read -ra words <<<"${arms[arm]}"
          cell=$((cell + 1))
          if [[ $seed == "${seeds[0]}" ]]; then # in a subshell, so that the study's code can change and print nothing
            (wanted "${words[0]}" "$noise" "${words[*]:1}" "${tasks[task]}") >&2 </dev/null || left_out[cell]=1
          fi
          [[ ! ${left_out[cell]} ]] || continue
          noise_flags "$noise" "${flags[@]}" "${words[@]}"
          printf '%q ' "$python" "${paths[arm]}" "${compile[@]}" "${words[@]:1}" \
            --env-id "${tasks[task]}" "${setting[@]}" --seed "$seed" --threads 1 "${flags[@]}"
          [[ ! ${own_last[arm]} ]] || printf '%q ' "${words[@]:1}"
          printf -- '--run-dir %q\n' "$out/${task_folders[task]}/${noise//:/_}/${arm_folders[arm]}/seed-$seed"
        done
      done
    done
  done | awk '!seen[$0]++'
}
