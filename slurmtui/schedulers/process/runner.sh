# Runs one job. A copy stays in the job's folder, beside the `settings` that it reads.
# Usage: sh runner.sh launch | check | cancel [FIRST LAST STEP]...
# POSIX sh, with a second way for each thing that a Mac lacks (/proc and setsid).

folder=${0%/*}
slots= gpus=
. "$folder/settings"
grace_seconds=10

# One short line in one write, so that lines from several processes never mix. The empty line before it
# ends one that a full disk has cut short. Through cat, as NFS reports a full quota only on close.
append() { printf '\n%s\n' "$2" | cat >>"$1"; } 2>/dev/null
note() { append "$folder/events" "$(date +%s) $*"; }

# Notes an event of $task. If the disk is full it goes in the task's spare file, which already has a block.
# All its later events follow it there, and so stay in order. Sets $noted_in.
note_task() {
  noted_in=$folder/spare/$task
  if ! grep -qs . "$noted_in" && note "$@"; then
    noted_in=$folder/events
  else
    append "$noted_in" "$(date +%s) $*"
  fi
}

# Fails once the job's record has been deleted, or the job has been given up.
wait_for_room() { sleep 1 && [ -d "$folder/claims" ]; }

if command -v setsid >/dev/null; then
  new_session() { exec setsid "$@"; }
else
  new_session() { exec perl -e 'use POSIX; setsid(); exec @ARGV' "$@"; }
fi

# `processes [PID]` prints "pid parent group birth". A pid alone may since have gone to another
# process, so a process is always named as pid:birth, and its birth includes the boot.
if [ -r /proc/self/stat ]; then
  read -r boot </proc/sys/kernel/random/boot_id
  processes() {
    cat /proc/${1:-[0-9]*}/stat 2>/dev/null |
      awk -v boot="$boot" 'sub(/ \(.*\) /, " ") && $2 != "Z" { print $1, $3, $4, $21 "@" boot }'
  }
  # It starts no program, so a machine that cannot fork does not make the living look dead.
  is_alive() {
    [ -n "$1" ] && read -r stat <"/proc/${1%%:*}/stat" && set -- "$1" ${stat##*") "} &&
      [ "$2" != Z ] && [ "${1#*:}" = "${21}@$boot" ]
  } 2>/dev/null
  # A daemon loses its environment when it sets its title. So a task is also marked by its limit on
  # file locks, which every child inherits and Linux does not enforce. In dash that is -w.
  limit_locks() { ulimit -S -x "$1" || ulimit -S -w "$1"; } 2>/dev/null
  marked() {
    {
      grep -lsF "SLURMTUI_MARK=$mark.$task." /proc/[0-9]*/environ
      grep -ls "^Max file locks  *$(mark_number) " /proc/[0-9]*/limits
    } | tr -c '0-9' ' '
  }
else
  processes() {
    if [ -n "$1" ]; then set -- -p "$1"; else set -- -A; fi
    LC_ALL=C TZ=UTC ps "$@" -o pid= -o state= -o ppid= -o pgid= -o lstart= |
      awk '$2 !~ /^Z/ { gsub(/:/, "", $8); print $1, $3, $4, $9 $6 $7 "@" $8 }'
  }
  is_alive() { [ -n "$1" ] && [ "$(name_of "${1%%:*}")" = "$1" ]; }
  limit_locks() { :; }
  marked() { :; }
fi

mark_number() { echo $((0x${mark#????} * 16384 + task)); }

# A job that runs this is not to own what it starts.
unset SLURMTUI_MARK
limit_locks unlimited

in_background() { (new_session sh "$0" "$@" </dev/null >/dev/null 2>&1) & }

name_of() { processes "$1" | awk '{ print $1 ":" $4 }'; }
# Prints nothing once the process has ended, as its number may then be another group's.
group_of() { ! is_alive "$1" || echo "${1%%:*}"; }

# Adds to $tree all of the task's processes: its group, those that carry its mark, as daemons do,
# and all their descendants. Those that have ended drop out.
find_tree() {
  tree=$(processes | awk -v group="$1" -v known=" $tree " -v marked=" $(marked) " '
    { parent[$1] = $2; name[$1] = $1 ":" $4 }
    (group != "" && $3 == group) || index(known, " " name[$1] " ") || index(marked, " " $1 " ") { ours[$1] = 1 }
    END {
      do {
        grew = 0
        for (pid in parent) if (!(pid in ours) && (parent[pid] in ours)) ours[pid] = grew = 1
      } while (grew)
      for (pid in ours) printf "%s ", name[pid]
    }')
  [ -n "$tree" ]
}

signal_tree() { for member in $tree; do kill -s "$1" "${member%%:*}" 2>/dev/null; done; }

# Whoever comes first sends the one TERM, since a second often cuts a program's clean-up short.
# That is the one who removes a file, which a full disk allows.
end_tree() {
  tree=
  find_tree "$1" || return 0
  rm "$folder/claims/$task.term" 2>/dev/null && signal_tree TERM
  deadline=$(($(date +%s) + grace_seconds)) pause=0.2
  while sleep "$pause"; find_tree "$1"; do
    now=$(date +%s)
    [ "$now" -lt "$deadline" ] || signal_tree KILL
    # Not even KILL ends a process that hangs on a dead disk. The task lasts as long, but its group may not.
    [ "$now" -lt $((deadline + 10)) ] || { pause=5; set -- ""; }
  done
}

# Succeeds for exactly one caller. `true` rather than `:`, whose failed redirection ends the shell.
claim() {
  [ ! -e "$folder/claims/$1" ] || return 1
  set -C
  { true >"$folder/claims/$1"; } 2>/dev/null
  set -- $?
  set +C
  return "$1"
}

is_cancelled() { is_listed <"$folder/cancelled"; }
is_listed() {
  while read -r _ _ from to by; do
    [ -n "$by" ] || continue
    [ "$task" -ge "$from" ] && [ "$task" -le "$to" ] && [ $(((task - from) % by)) -eq 0 ] && return 0
  done
  return 1
}

# Prints "task process start keeper" for each task that has started and not ended. Its keeper is the
# process that sees it to its end: its worker, or with that gone, the one that stops it.
unfinished_tasks() {
  cat "$folder/events" "$folder"/spare/* 2>/dev/null | awk '
    NF > 3 && $2 == "start" { open[$3] = $4 " " $1; keeper[$3] = $5 }
    NF > 3 && $2 == "keeper" { keeper[$3] = $4 }
    NF > 3 && $2 == "end" { delete open[$3] }
    END { for (task in open) print task, open[task], keeper[task] }'
}

finish() {
  true >"$folder/done"
  rm -rf "$folder/claims"
  rmdir "$folder/spare" 2>/dev/null || true
}

launch() {
  submitted=$(date +%s)
  # The empty line takes a block, so that the job can be cancelled on a full disk.
  mkdir "$folder/claims" "$folder/spare" && append "$folder/cancelled" "" &&
    append "$folder/events" "$submitted launch" || { echo "Cannot write in $folder" >&2; exit 1; }
  count=0
  while [ $((count += 1)) -le "$workers" ]; do
    (new_session sh "$0" work </dev/null >/dev/null 2>>"$folder/errors") &
    # One that is not on record would run tasks of a job that shows as over.
    note worker "$(name_of $!)" || { kill -s KILL $!; break; }
  done
  # Last, because a job is listed only from here on. It overwrites the first line, which needs no room.
  printf '\n%s\n' "$submitted submit" 1<>"$folder/events"
}

# A worker runs one task at a time, so the number of workers is the array's cap.
work() {
  worker=$(name_of $$)
  set -- $tasks
  while [ $# -gt 0 ]; do
    task=$1
    while [ "$task" -le "$2" ]; do
      if take_task; then
        ! wait_for_slot || supervise
        leave_slot
      fi
      task=$((task + $3))
    done
    shift 3
  done
  note rest
  [ "$(grep -c ' rest$' "$folder/events")" -lt "$workers" ] || finish
}

# Succeeds for one worker, once there is room to record how $task ends. Fails if it is cancelled.
take_task() {
  until is_cancelled; do
    if claim "$task"; then
      until claim "$task.term"; append "$folder/spare/$task" "" && [ -e "$folder/claims/$task.term" ]; do
        wait_for_room && ! is_cancelled || { rm -f "$folder/spare/$task"; return 1; }
      done
      return 0
    fi
    [ ! -e "$folder/claims/$task" ] && wait_for_room || return 1
  done
  return 1
}

supervise() {
  (new_session sh "$0" become "$task" "$worker" "$gpus") &
  leader=$!
  [ -z "$time_limit" ] || start_timer
  wait "$leader" 2>/dev/null
  status=$?
  if [ -n "$time_limit" ] && is_alive "$timer"; then
    kill -s KILL -- "${timer%%:*}" "-${timer%%:*}"
    wait "${timer%%:*}"
  fi 2>/dev/null
  end_tree "$leader"
  until note_task end "$task" "$status"; do wait_for_room || return; done
  grep -qs . "$folder/spare/$task" || rm -f "$folder/spare/$task"
}

# In a session of its own and under another name, so that what kills the worker leaves it be.
start_timer() {
  process=$(name_of "$leader")
  (
    export runner="$0"
    new_session sh -c 'sleep "$1" && exec sh "$runner" in_background stop_overdue "$2"' \
      time-limit "$time_limit" "$process"
  ) &
  timer=$(name_of $!)
}

# Turns into the task's script. It notes its start before it looks for a cancel, and `cancel` does
# the two the other way round, so one of them always sees the other.
become() {
  task=$1 gpus=$3
  enter_slot "$2" || exit
  until note_task start "$task" "$(name_of $$)" "$2"; do wait_for_room || exit; done
  [ -z "$gpus" ] || note_task gpus "$task" "$gpus"
  # So that a power cut cannot leave a task that ran with no record.
  dd conv=notrunc,fsync of="$noted_in" </dev/null 2>/dev/null
  if is_cancelled; then
    note_task stop "$task" cancel
    exit 0
  fi
  name_logs
  if ! { cd "$workdir" && mkdir -p "${stdout%/*}/" "${stderr%/*}/" && true >"$stdout" && true >"$stderr"; }; then
    note_task stop "$task" unwritable
    exit 1
  fi
  export_variables
  # Left to itself, CUDA numbers the fastest GPU first, where nvidia-smi goes by the bus.
  [ -z "$gpus" ] || export CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES="$gpus"
  export SLURMTUI_MARK="$mark.$task."
  limit_locks "$(mark_number)"
  # A shell starts its background jobs with these two ignored.
  reset=--default-signal=INT,QUIT
  env "$reset" true 2>/dev/null || reset=
  run_script >>"$stdout" 2>>"$stderr"
}

# What runs is stopped even if the cancel cannot be recorded, as it may be what fills the disk.
cancel() {
  lines=$(printf "$(date +%s) cancel %s %s %s\n" "$@")
  append "$folder/cancelled" "$lines" && set -- || set -- "$lines"
  in_background stop_cancelled "$@"
  if [ $# -gt 0 ] && [ "$tasks" != "0 0 1" ]; then
    echo "Its running tasks are being stopped, but $folder cannot be written, so those that wait may yet start" >&2
    exit 1
  fi
}

# $1 holds the lines that could not be recorded.
stop_cancelled() {
  unfinished_tasks | {
    while read -r task process _ keeper; do
      if is_cancelled || echo "$1" | is_listed; then stop cancel & fi
    done
    wait
  }
}

stop_overdue() {
  unfinished_tasks | while read -r task process _ keeper; do [ "$process" != "$1" ] || stop timeout; done
}

# Ends $task, which began as $process, for the cause $1.
stop() {
  group=$(group_of "$process") tree=
  # Once its script has ended, a worker that lives is already ending the rest.
  [ -n "$group" ] || { ! is_alive "$keeper" && find_tree ""; } || return 0
  note_task stop "$task" "$1"
  is_alive "$keeper" || note_task keeper "$task" "$(name_of $$)"
  end_tree "$group"
}

# Prints the tasks that live on though their worker is not in $living, and holds them to their time limit.
check_orphans() {
  unfinished_tasks | while read -r task process start keeper; do
    case $living in *" $keeper"*) continue ;; esac
    tree=
    if is_alive "$keeper"; then
      echo "0 alive $process"
    elif find_tree "$(group_of "$process")"; then
      echo "0 alive $process"
      [ -z "$time_limit" ] || [ "$(date +%s)" -le $((start + time_limit)) ] ||
        in_background stop_overdue "$process"
    fi
  done
}

# Prints the job's processes that still live. If there are none, it is over, however that came about.
check() {
  grep -qs ' submit$' "$folder/events" || return 0
  recorded=$({ sed -n 's/^[0-9]* worker //p' "$folder/events" && unfinished_tasks | cut -d ' ' -f 2; } | tr '\n' ' ')
  # Finding ourselves shows that the table could be read: a busy machine may fail to fork.
  living=$(processes | awk -v recorded=" $recorded " -v self=$$ '
    index(recorded, " " $1 ":" $4 " ") { print "0 alive " $1 ":" $4 }
    $1 == self { seen = 1 }
    END { exit !seen }') || exit
  living=$(check_orphans; echo "$living")
  if [ -n "$living" ]; then
    echo "$living"
    list_waits
    for spare in "$folder"/spare/*; do [ -s "$spare" ] || [ ! -e "$spare" ] || echo "0 full"; done
  elif [ -n "$recorded" ] && [ ! -e "$folder/done" ]; then
    note lost
    finish
  fi
}

"$@"
