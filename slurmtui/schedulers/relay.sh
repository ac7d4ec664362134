# Runs the worker. After SIGURG it passes on $relay_signal once, as soon as it is certain who is to have it.

relay_asked= relay_told= relay_before=
trap 'relay_asked=yes relay_said=' URG
# The worker gets these from the scheduler itself, and the job must last while it cleans up.
trap : TERM INT HUP QUIT USR1 USR2

relay_catches() {
  local mask
  mask=$(sed -n 's/^SigCgt:.*\(.\{8\}\)$/\1/p' "/proc/$1/status")
  ((0x0$mask >> ($(kill -l "$2") - 1) & 1))
}

relay_arguments() { tr '\0' '\n' <"/proc/$1/cmdline"; }

# Prints what the shell $1 runs, or fails if that cannot be read.
relay_script_of() {
  local arguments open file
  arguments=$(relay_arguments "$1")
  if [ "$1" = "$relay_worker" ] && [[ $arguments == *$'\n'/dev/fd/* ]]; then
    printf '%s\n' "$relay_command"
  elif [[ $arguments =~ ^[^$'\n']*$'\n'-[a-z]*c$'\n' ]]; then
    printf '%s\n' "$arguments"
  else
    for open in "/proc/$1"/fd/??*; do
      file=$(readlink "$open")
      [[ -f $open && $arguments$'\n' == *[/$'\n']"${file##*/}"$'\n'* ]] && cat "$open" && return
    done
    return 1
  fi
}

# Succeeds if the shell $1 only starts programs: it has no loop and no trap for the signal,
# and sources nothing that could hold one.
relay_only_starts() {
  local script start="(^|[;&|(){'\"]|\\b(then|else|do|time))\\s*"
  # A subshell runs a part of what its parent does.
  [ "$(relay_arguments "$1")" != "$(relay_arguments "$2")" ] || return 0
  script=$(relay_script_of "$1") || return
  ! grep -v '^\s*#' <<<"$script" |
    sed -E 's/(\.|source) +[^;&|]*(\/activate|\/conda\.sh|\.bashrc|profile|\.env)\b//g; s/source activate//' |
    grep -Eiq -e "$start(while|until|for|foreach|source|\\.)[ (]" \
      -e "\\btrap\\b.*\\b(SIG)?($relay_signal|$(kill -l "$relay_signal"))\\b"
}

# Prints a line for each program from $1 down, going below no process but a shell that only starts programs.
# The line is a pid and its command if that process handles the signal, and otherwise why not.
relay_programs() {
  local exe name doubt= child
  exe=$(readlink "/proc/$1/exe") && name=$(<"/proc/$1/comm") || return
  exe=${exe% (deleted)}
  [[ $exe != */busybox ]] || exe=$(relay_arguments "$1" | head -n 1)
  if [[ /$exe =~ /(a|ba|da|k|z|c|tc|fi)?sh$ ]]; then
    if [[ $relay_signal == INT || $exe:$relay_signal == *zsh:HUP ]]; then
      doubt="catches SIG$relay_signal with or without a trap. Trap another signal, such as USR1, and give that"
    elif relay_catches "$1" VTALRM; then
      doubt="has an EXIT trap, which hides whether it traps SIG$relay_signal. Clean up after the loop instead"
    elif ! relay_catches "$1" "$relay_signal"; then
      doubt="has no trap for SIG$relay_signal. Give it one"
    fi
  fi
  if [ -n "$doubt" ] && relay_only_starts "$1" "$2"; then
    for child in $(grep -ls "^PPid:\s$1\$" /proc/[0-9]*/status | cut -d / -f 3); do
      relay_programs "$child" "$1"
    done
  elif [ -n "$doubt" ]; then
    echo "The shell may itself be the worker, but it $doubt. If a program is the worker, put exec before it."
  elif [[ $name =~ ^(timeout|srun|mpirun|mpiexec|torchrun)$ ]]; then
    echo "$name may pass the signal on to the task too. Start the worker without it."
  elif relay_catches "$1" "$relay_signal"; then
    echo "$1 $(relay_arguments "$1" | tr '\n' ' ')"
  elif [[ ! $name =~ ^(cat|tee|ts|grep|sed|[gm]?awk|sleep)$ ]]; then
    echo "The program $name has no handler for SIG$relay_signal. Give it one, or if it only starts the worker, do without it."
  fi
}

# Prints the pids of the worker, or of several copies of it. Otherwise it prints why there are none.
relay_find() {
  local found
  found=$(relay_programs "$relay_worker" $$)
  if [ -z "$found" ]; then
    echo "Nothing in the job has a handler for SIG$relay_signal. Give the worker one."
  elif [ "$(sed 's/^[0-9]* //' <<<"$found" | sort -u | wc -l)" -gt 1 ]; then
    echo "Several programs run side by side. Put exec before the one that is the worker."
  else
    sed 's/^\([0-9][0-9]*\) .*/\1/' <<<"$found" | sort -u
  fi
} 2>/dev/null

# A shell starts its background jobs with these two ignored.
(trap - INT QUIT; relay_start "$@") &
relay_worker=$!
while kill -0 "$relay_worker" 2>/dev/null; do
  if [ -z "$relay_asked" ] || [ -n "$relay_told" ]; then
    wait "$relay_worker"
    continue
  fi
  relay_found=$(relay_find)
  # Twice the same, so that no process is judged while it starts or ends.
  if [ "$relay_found" = "$relay_before" ] && [ "$relay_found" != "$relay_said" ]; then
    if [[ $relay_found == [0-9]* ]]; then
      kill -s "$relay_signal" $relay_found
      echo "slurmtui: job $SLURM_JOB_ID: asking the worker to exit, with SIG$relay_signal" >&2
      relay_told=yes
    else
      echo "slurmtui: job $SLURM_JOB_ID: no signal sent. $relay_found" >&2
    fi
    relay_said=$relay_found
  fi
  relay_before=$relay_found
  [ -n "$relay_told" ] || if [ -n "$relay_said" ]; then sleep 3; else sleep 0.5; fi
done
wait "$relay_worker"
