# Runs on a job's node, and serves one ssh connection on stdin and stdout as the user. It listens on nothing.
# First on stdin come a line with the user's public key, then the host's private key, then an empty line.
# The caller defines `started`, which is called when all is ready.

sshd=$(PATH=$PATH:/usr/sbin:/usr/local/sbin:/sbin && command -v sshd) || {
  echo "There is no sshd on the node." >&2
  exit 127
}
# Not in TMPDIR, whose name sshd would split at a space.
folder=$(mktemp -d /tmp/slurmtui-sshd.XXXXXXXX) || exit
trap 'rm -rf "$folder"' EXIT
trap : HUP INT TERM

read -r user_key
(
  umask 077
  while read -r line && [ -n "$line" ]; do printf '%s\n' "$line"; done >"$folder/host_key"
  # sshd starts from an empty environment. Every release reads this form alike, which SetEnv's is not.
  # It has no way to write a line break or a last backslash, and sshd ends at a thousand variables.
  awk -v folder="$folder" '
    function pass(name,  value) {
      value = ENVIRON[name]
      if (name !~ /^[A-Za-z_][A-Za-z0-9_]*$/ || value ~ /[\n\r]|\\$/ || ++passed > 900) return
      if (name ~ /^(SSH_.*|TERM|DISPLAY|PWD|OLDPWD|SHLVL|_|SLURMTUI_PROXY)$/) return
      gsub(/"/, "\\\"", value)
      printf "environment=\"%s=%s\",", name, value
    }
    BEGIN {
      for (name in ENVIRON) if (name ~ /^(SLURM|CUDA)_|^PATH$/) pass(name)
      for (name in ENVIRON) if (name !~ /^(SLURM|CUDA)_|^PATH$/) pass(name)
      printf "environment=\"SLURMTUI_PROXY=%s\" ", folder
    }' >"$folder/keys" && printf '%s\n' "$user_key" >>"$folder/keys" || exit
  # StrictModes refuses anything under /tmp. A cut link may never close, so the client is asked if it lives.
  cat >"$folder/config" <<END
HostKey $folder/host_key
AuthorizedKeysFile $folder/keys
AuthenticationMethods publickey
PasswordAuthentication no
ChallengeResponseAuthentication no
PermitUserEnvironment yes
StrictModes no
PrintMotd no
ClientAliveInterval 15
ClientAliveCountMax 3
AcceptEnv LANG LC_*
Subsystem sftp internal-sftp
END
) && "$sshd" -t -f "$folder/config" || exit

started
# The keys go once they have been used, as the end of a job leaves no time for that.
{
  "$sshd" -i -e -f "$folder/config" 2>&1 >&3 3>&- | while read -r line; do
    case $line in
      "Accepted publickey "*) rm -rf "$folder" ;;
      "Received disconnect "* | "Disconnected from "* | "Connection closed "* | *"login records"*) ;;
      kex_exchange_identification:* | "Connection from "* | "banner exchange:"*) ;;
      "chown(/dev/pts/"*)
        echo "Only root's sshd can give a terminal on this node, as /dev/pts is mounted without gid=5."
        echo "Use \`slurmtui shell\` for one. Commands, copies and editors need none." ;;
      *) printf 'sshd: %s\n' "$line" ;;
    esac
  done >&2
} 3>&1

# A command with no terminal outlives sshd, and not every scheduler follows it. A job that was submitted
# from here has our variable too, and a daemon has let go of our pipes. Both stay.
job_of() { tr '\0' '\n' <"$1/environ" | grep -aE '^(SLURM_JOB_ID|SLURMTUI_MARK)=' | sort; }
for file in $(grep -lsF "SLURMTUI_PROXY=$folder" /proc/[0-9]*/environ); do
  process=${file%/*}
  [ -p "$process/fd/2" ] || [ -S "$process/fd/2" ] || continue
  [ "$(job_of "$process")" != "$(job_of /proc/$$)" ] || kill "${process#/proc/}"
done 2>/dev/null
exit 0
