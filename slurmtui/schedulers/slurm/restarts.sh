# Runs the rest of this script as a child, and requeues the job near its time limit or when it is preempted.
# $1 is max_restarts, and $2 restart_warning in seconds.
slurmtui_supervise() {
  trap 'slurmtui_woken=URG' URG
  trap 'slurmtui_woken=TERM' TERM
  [ "${SLURM_RESTART_COUNT:-0}" = 0 ] || echo "slurmtui: restart $SLURM_RESTART_COUNT of $1"
  set -m
  "$BASH" "$0" --supervised &
  set +m
  local child=$! most=$1 warning=$2 done=${SLURM_RESTART_COUNT:-0} job=$SLURM_JOB_ID
  local state= start= end= preempted= why= due= signal status try
  # One task has the array's own number, which would requeue them all.
  [ -z "$SLURM_ARRAY_JOB_ID" ] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
  for signal in HUP INT QUIT USR1 USR2; do trap "slurmtui_send $signal" $signal; done
  unset "${!SQUEUE_@}" "${!SCANCEL_@}"
  exec 9<> <(:)
  # Or the site could requeue it once more.
  ((done < most)) || scontrol update JobId="$job" Requeue=0
  local every=31536000 idle_step=
  slurmtui_watch_for_preemption

  # Slurm's signal comes up to a minute early, and a limit can change. So it is only a cue to ask.
  local ask_at=$((SECONDS + 15))
  while [ -z "$why" ] && kill -0 $child 2>/dev/null; do
    read -rt 0.5 -u 9
    [ -z "$idle_step" ] || kill -0 $idle_step 2>/dev/null || idle_step= every=15 ask_at=0
    [ "$slurmtui_woken" ] || ((SECONDS >= ask_at)) || continue
    signal=$slurmtui_woken slurmtui_woken= ask_at=$((SECONDS + 60))
    if slurmtui_ask; then
      [ "$state" != COMPLETING ] || continue
      due=$((end - (warning < (end - start) / 2 ? warning : (end - start) / 2)))
    elif [ "$signal" = URG ] && [ -z "$due" ]; then
      due=$SECONDS end=$((SECONDS + warning))
    fi
    [ -z "$due" ] || ask_at=$((due < SECONDS + every ? due : SECONDS + every))
    if [ "$preempted" ]; then
      why="preempted"
    elif [ "$signal" = TERM ]; then
      slurmtui_send TERM
    elif [ "$due" ] && ((SECONDS >= due)) && kill -0 $child 2>/dev/null; then
      why="near the time limit"
    fi
  done

  if [ "$why" ]; then
    echo "slurmtui: $why, so the command gets TERM" >&2
    slurmtui_send TERM
    # srun would kill its tasks on TERM. A preemption has sent it to them, unless it came as URG.
    [[ $preempted && $signal != URG || -z $(slurmtui_processes srun) ]] || scancel --signal=TERM "$job"
    while [ "$(slurmtui_processes)" ] && ((SECONDS < end - 3)); do read -rt 0.5 -u 9; done
  else
    wait $child
    status=$?
    # A preemption signals steps, so that the command can exit before this shell hears of it.
    slurmtui_ask && [ "$preempted" ] || exit $status
  fi

  if ((done < most)); then
    for try in 1 2 3 4 5; do
      # Without Incomplete, a job that was cancelled meanwhile would run again.
      scontrol requeue Incomplete "$job" && exit 143
      read -rt $try -u 9
    done
    echo "slurmtui: error: Slurm did not requeue the job" >&2
  else
    echo "slurmtui: error: not finished, and max_restarts = $most is used up" >&2
  fi
  # Slurm ends it, so that its state says why.
  while [ "$slurmtui_woken" != TERM ] && ((SECONDS < end + 90)); do read -rt 0.5 -u 9; done
  exit 143
}

# At the start of a grace time Slurm sends TERM to steps only, so an idle step is kept to receive it.
slurmtui_watch_for_preemption() {
  [[ $(SLURM_TIME_FORMAT=%s scontrol show job "$job" 2>/dev/null) = *PreemptEligibleTime=[0-9]* ]] || return
  # Before 22.05 that step would take a CPU from the command's own steps.
  [[ $(srun --version) != *\ 2[01].* ]] || { every=15; return; }
  exec 8> >(exec srun --job-name=slurmtui --overlap --nodes=1 --ntasks=1 --mpi=none cat &>/dev/null)
  idle_step=$!
  trap "exec 8>&-; for _ in {1..20}; do kill -0 $idle_step 2>/dev/null && read -rt 0.1 -u 9; done" EXIT
}

# Sets state and preempted, and start and end on the clock of $SECONDS.
slurmtui_ask() {
  local now started ends since
  read -r now started ends since < <(SLURM_TIME_FORMAT=%s squeue --jobs="$job" --all --states=all --noheader \
    --Format=State:30,StartTime:30,EndTime:30,PreemptTime:30 2>/dev/null)
  [[ $started =~ ^[0-9]+$ ]] || return
  state=$now now=$(($(date +%s) - SECONDS))
  [[ $ends =~ ^[0-9]+$ ]] || ends=$((started + 365 * 86400))
  start=$((started - now)) end=$((ends - now))
  if [[ $since =~ ^[0-9]+$ ]] && ((since >= started)); then preempted=yes; fi
}

# Prints the id and name of each of the command's processes, or of those named $1.
slurmtui_processes() {
  local file line rest
  for file in /proc/[0-9]*/stat; do
    read -r line 2>/dev/null <"$file" || continue
    rest=(${line##*) })
    [[ ${rest[0]} != Z && (${rest[1]} = "$child" || ${rest[2]} = "$child") ]] || continue
    [[ -n $1 && $line != *"($1)"* ]] || echo "${line%) *}"
  done
}

slurmtui_send() {
  local id name
  slurmtui_processes | while read -r id name; do
    [ "$name" = "(srun" ] || kill -s "$1" "$id" 2>/dev/null
  done
}
