# Shares the machine's GPUs, and its cap on running tasks, among all jobs of the account. Part of runner.sh.
#
# $slots has a file for each task that waits or runs: "STATE JOB TASK WORKER GPUS TASKS_PER_GPU MARK".
# STATE is `held`, or what it waits for, and GPUS is then COUNT/AMONG.
# A file counts only while its processes live, so no way of ending keeps a GPU.
# There is no lock to be left behind either: a task writes `held`, then reads the others, and
# steps back if that makes too many. Of two that try at once, at least one sees the other.

# Only a change is written, as the file is empty for a moment, in which a later task would pass it.
set_slot() {
  set -- "$1 ${folder##*/} $task $worker ${gpus:-$gpu_count/$gpu_ids} $tasks_per_gpu $mark"
  { read -r line <"$slot" && [ "$line" = "$1" ]; } || echo "$1" >"$slot"
} 2>/dev/null
all_slots() { cat "$slots"/* 2>/dev/null | awk 'NF == 7'; }
leave_slot() { [ -z "$slots" ] || rm -f "$slot"; }

# Waits until $task may start, and sets $gpus. Fails if it is cancelled first.
wait_for_slot() {
  [ -n "$slots" ] || return 0
  slot=$slots/${folder##*/}.$task waits_for=slot first= delay=0.5
  [ "$gpu_count" -eq 0 ] || waits_for=gpu
  while ! is_cancelled && [ -d "$folder/claims" ]; do
    gpus=
    { [ -d "$slots" ] || mkdir -p "$slots"; } && set_slot "$waits_for" && is_next && take_slot && return 0
    sleep "$delay"
  done
  rm -f "$folder/spare/$task"
  return 1
}

# Tasks start in the order of their ids, so that small ones cannot starve one that needs many GPUs. A task
# passes only one that wants other GPUs, or that needs more than it does and more than other people leave.
# Only the first in line does real work. While that one waits, the rest look seldom and start no program.
is_next() {
  { [ -n "$first" ] && read -r state _ <"$slots/$first"; } 2>/dev/null &&
    [ "$state" = "$waits_for" ] && is_alive "$first_worker" && return 1
  first= delay=0.5
  while set -- $(all_slots | awk -v job="${folder##*/}" -v task="$task" -v wanted="$gpu_count" -v among=",$gpu_ids," '
    $1 != "held" && ($2 < job + 0 || ($2 == job && $3 < task + 0)) {
      competes = $1 == "slot"
      for (n = split($5, asks, "[/,]"); n > 1 && wanted > 0; n--) if (index(among, "," asks[n] ",")) competes = 1
      if (!competes || ($1 == "too-few" && asks[1] + 0 > wanted + 0)) next
      if (!ahead++ || $2 < its_job || ($2 == its_job && $3 < its_task)) { its_job = $2; its_task = $3; worker = $4; state = $1 }
    }
    END { if (ahead) print its_job "." its_task, worker, (ahead < 40 ? int(ahead / 4) "." ahead % 4 * 25 : 10), state }')
    [ $# -gt 0 ]
  do
    if is_alive "$2"; then
      first=$1 first_worker=$2 delay=$3 waits_for=$4
      return 1
    fi
    drop_if_dead "$1" || return
  done
}

# Removes the file $1 of a task that has lost its worker, unless one of the task's processes lives on.
# A task adds its process to the file before it looks for its worker, so one that runs is always seen.
drop_if_dead() (
  slot=$slots/$1
  { read -r _ _ task worker _ _ mark && ! is_alive "$worker"; } 2>/dev/null <"$slot" || exit
  tree=
  # Finding ourselves shows that the table could be read.
  ! find_tree "$(group_of "$(sed -n 2p "$slot")")" && [ -n "$(name_of $$)" ] && rm -f "$slot"
)

# In the task's own process. Fails if the slot may already have gone to another task.
enter_slot() {
  [ -n "$slots" ] || return 0
  name_of $$ >>"$slots/${folder##*/}.$task"
  is_alive "$1"
}

take_slot() {
  for holder in $(all_slots | awk '$1 == "held" { print $2 "." $3 "=" $4 }'); do
    is_alive "${holder#*=}" || drop_if_dead "${holder%%=*}"
  done
  busy=
  # That spares nvidia-smi, but only nvidia-smi can tell whether there are still too few.
  [ "$waits_for" = too-few ] || choose_gpus "$gpu_ids" || return
  if [ -n "$has_nvidia_smi" ]; then
    delay=3
    busy=$(busy_gpus) || { waits_for=nvidia-smi; return 1; }
    choose_gpus "$gpu_ids" || return
  fi
  chosen=$gpus
  set_slot held && choose_gpus "$gpus" && gpus=$chosen && return 0
  gpus=
  set_slot "$waits_for"
  return 1
}

# Sets $gpus to the least used of the GPUs $1. Fails, and sets $waits_for, if there is no room.
choose_gpus() {
  gpus=$(all_slots | awk -v job="${folder##*/}" -v task="$task" -v cap="$max_running" -v among="$1" \
    -v wanted="$gpu_count" -v share="$tasks_per_gpu" -v busy=" $busy " '
    $2 == job && $3 == task { seen = 1; next }
    $1 == "held" {
      running++
      for (n = split($5, ids, ","); n; n--) if (!load[ids[n]]++ || $6 < limit[ids[n]]) limit[ids[n]] = $6
    }
    END {
      if (!seen || (cap && running >= cap + 0)) { print "slot"; exit 1 }
      left = count = split(among, ids, ",")
      for (n = 1; n <= count; n++) if (!load[ids[n]] && index(busy, " theirs:" ids[n] " ")) left--
      if (left < wanted + 0) { print "too-few"; exit 1 }
      for (; wanted > 0; wanted--) {
        best = ""
        for (n = 1; n <= count; n++) {
          id = ids[n]
          if (id in taken || load[id] >= share + 0 || (id in limit && load[id] >= limit[id])) continue
          if (index(busy, " theirs:" id " ")) { theirs = 1; continue }
          used = load[id] ? load[id] : index(busy, " ours:" id " ") ? 0.5 : 0
          if (best == "" || used < least) { best = id; least = used }
        }
        if (best == "") { print theirs ? "others" : "gpu"; exit 1 }
        taken[best] = 1
        chosen = chosen (chosen == "" ? "" : ",") best
      }
      print chosen
    }') && return 0
  waits_for=${gpus:-$waits_for}
  return 1
}

# Prints ours:INDEX or theirs:INDEX for each process on a GPU. One that cannot be seen is someone else's.
busy_gpus() {
  limit=$(command -v timeout) && limit="timeout -s KILL 60"
  rows=$($limit nvidia-smi --query-gpu=uuid,index --format=csv,noheader && echo &&
    $limit nvidia-smi --query-compute-apps=gpu_uuid,pid --format=csv,noheader) 2>/dev/null || return
  echo "$rows" | awk -F ', *' '!NF { apps = 1 } !apps { index_of[$1] = $2 } apps && $1 in index_of { print index_of[$1], $2 }' |
    while read -r id pid; do
      [ -n "$pid" ] && [ "$(find "/proc/$pid" -prune -user "$(id -u)" 2>/dev/null)" ] && owner=ours || owner=theirs
      printf '%s ' "$owner:$id"
    done
}

# Prints what this job's tasks wait for, as events.
list_waits() {
  [ -z "$slots" ] || cat "$slots/${folder##*/}".* 2>/dev/null | awk 'NF == 7 && $1 != "held" { print 0, "waits", $1 }'
}
