# Jupyter makes up its token, and keeps it in this private folder with its port.
rm -rf "$folder" && (umask 077 && mkdir -p "$folder") || exit
trap 'rm -rf "$folder"' EXIT
trap 'exit 143' TERM
export JUPYTER_RUNTIME_DIR="$folder"
if command -v jupyter-lab >/dev/null; then set -- jupyter-lab
elif command -v jupyter-notebook >/dev/null; then set -- jupyter-notebook
elif jupyter lab --version >/dev/null 2>&1; then set -- jupyter lab
elif command -v jupyter-server >/dev/null; then set -- jupyter-server
else echo "jupyter: command not found" >&2; exit 127
fi
# Others may read the log, so the token is cut from it. The last line ends the loop, as a daemon that
# a cell has started may keep the pipe open.
{
  "$@" --no-browser --allow-root --ip="$ip" --port=$((20000 + $$ % 10000)) 2>&1
  printf '\nJupyter ended with %s\n' $?
} | while IFS= read -r line; do
  case $line in
    "Jupyter ended with "*) exit "${line##* }" ;;
    *token[=%]* | *'"token '*) printf '%stoken=...\n' "${line%%token[=% ]*}" ;;
    *) printf '%s\n' "$line" ;;
  esac
done
