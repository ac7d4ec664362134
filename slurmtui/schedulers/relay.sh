# Runs the worker. After SIGURG it passes on $relay_signal once, as soon as a process can handle it.

relay_asked= relay_told=
trap 'relay_asked=yes' URG
# The worker gets these from the scheduler itself, and the job must last while it cleans up.
trap : TERM INT HUP QUIT USR1 USR2

# Prints the uppermost processes from $1 down that have a handler. A task's own lie below its worker.
relay_listeners() {
  cat /proc/[0-9]*/status 2>/dev/null | awk -v top="$1" -v signal="$(kill -l "$relay_signal")" \
    -v name="$relay_signal" -v timer="$(kill -l VTALRM)" '
    function catches(pid, number,    digit) {
      digit = substr(mask[pid], length(mask[pid]) - int((number - 1) / 4), 1)
      return int((index("0123456789abcdef", digit) - 1) / 2 ^ ((number - 1) % 4)) % 2 == 1
    }
    function listens(pid) {
      if (state[pid] == "Z") return 0
      # A shell catches INT unasked. With an EXIT trap, bash catches every fatal signal, only to die of it.
      if (name == "INT" || catches(pid, timer))
        if (system("readlink /proc/" pid "/exe | grep -Eq \"/(ba|da|k|z)?sh( |$)\"") == 0) return 0
      # srun passes on these two, and answers the others by killing its tasks.
      if (program[pid] == "srun" && name !~ /^USR/) return 0
      return catches(pid, signal)
    }
    function search(pid,    child) {
      if (listens(pid)) print pid
      else for (child in parent) if (parent[child] == pid) search(child)
    }
    $1 == "Name:" { called = $2 }
    $1 == "State:" { doing = $2 }
    $1 == "Pid:" { pid = $2; program[pid] = called; state[pid] = doing }
    $1 == "PPid:" { parent[pid] = $2 }
    $1 == "SigCgt:" { mask[pid] = $2 }
    END { if (top in mask) search(top) }'
}

# A shell starts its background jobs with these two ignored.
(trap - INT QUIT; relay_start "$@") &
relay_worker=$!
while kill -0 "$relay_worker" 2>/dev/null; do
  if [ -z "$relay_asked" ] || [ -n "$relay_told" ]; then
    wait "$relay_worker"
  elif relay_told=$(relay_listeners "$relay_worker") && [ -n "$relay_told" ]; then
    echo "slurmtui: asking the worker to leave, with SIG$relay_signal" >&2
    kill -s "$relay_signal" $relay_told
  else
    sleep 1
  fi
done
wait "$relay_worker"
