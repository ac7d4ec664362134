"""The app's actions and their key bindings. An action's name is its key under `[keys]` in the config."""

import re
from collections.abc import Iterator, Mapping
from enum import Enum

from msgspec import Struct


class Scope(Enum):
    """Where an action applies, in the order of the help page. A pane's own keys win over those for jobs."""

    JOBS = "Jobs"
    GRID = "In the grid"
    LOG = "In a log"
    PLOT = "In a plot"
    FILES = "In files"
    TRANSFERS = "In transfers"
    NODES = "In nodes"
    MOVE = "Moving"
    APP = "Anywhere"


class Action(Struct, frozen=True):
    """An action's scope, default keys and help text."""

    scope: Scope
    keys: str
    help: str


ACTIONS = {
    "submit": Action(Scope.JOBS, "s", "submit a script, command or job file"),
    "rerun": Action(Scope.JOBS, "R", "resubmit the job, or its failed tasks"),
    "cancel": Action(Scope.JOBS, "c", "cancel the job, or the marked jobs"),
    "hold": Action(Scope.JOBS, "H", "hold or release the job"),
    "requeue": Action(Scope.JOBS, "Q", "requeue the job"),
    "signal": Action(Scope.JOBS, "K", "send the job a signal"),
    "time_limit": Action(Scope.JOBS, "T", "change the time limit (walltime)"),
    "remove": Action(Scope.JOBS, "x", "remove a finished job, but not its files"),
    "results": Action(Scope.JOBS, "O", "show the last action's result for each job"),
    "copy": Action(Scope.JOBS, "y", "copy job ids"),
    "download": Action(Scope.JOBS, "d", "download a task's {out}, or the working directory"),
    "pull": Action(Scope.JOBS, "D", "download results when the job ends (on/off)"),
    "log": Action(Scope.JOBS, "l", "show the log"),
    "last_error": Action(Scope.JOBS, "E", "jump to the log's last error"),
    "pin": Action(Scope.JOBS, "p", "pin or unpin the log"),
    "pins": Action(Scope.JOBS, "P", "show pinned logs side by side"),
    "info": Action(Scope.JOBS, "i", "show details, and why it is pending or failed"),
    "cure": Action(Scope.JOBS, "X", "fix a job that can never start"),
    "usage": Action(Scope.JOBS, "U", "show CPU, memory and GPU efficiency"),
    "plot": Action(Scope.JOBS, "m", "plot metrics, such as the loss"),
    "links": Action(Scope.JOBS, "@", "open or copy a link from the log"),
    "shell": Action(Scope.JOBS, "S", "open a shell inside the job"),
    "allocate": Action(Scope.JOBS, "I", "start an interactive job (salloc)"),
    "forward": Action(Scope.JOBS, "B", "forward a port, as for Jupyter"),
    "code": Action(Scope.JOBS, "V", "open VS Code inside the job"),
    "files": Action(Scope.JOBS, "f", "browse a task's {out}, or the working directory"),
    "diff": Action(Scope.JOBS, "=", "show what differs between two marked jobs"),
    "note": Action(Scope.JOBS, "#", "put a searchable note on the run"),
    "open": Action(Scope.JOBS, "enter", "open the run, folder or pane"),
    "zoom": Action(Scope.JOBS, "z", "maximize or restore the pane"),
    "back": Action(Scope.JOBS, "escape", "go back, or clear marks, then the filter"),
    "next_pane": Action(Scope.JOBS, "tab", "switch between grid and pane"),
    "previous_tab": Action(Scope.JOBS, "[", "previous tab"),
    "next_tab": Action(Scope.JOBS, "]", "next tab"),
    "refresh": Action(Scope.JOBS, "r", "refresh now, logging in if needed"),
    "filter": Action(Scope.JOBS, "/", "filter, as in: state:failed gpu -test"),
    "preset": Action(Scope.JOBS, "a", "show all, active or failed jobs"),
    "columns": Action(Scope.JOBS, "o", "choose columns and sort order"),
    "sort_next": Action(Scope.JOBS, ">", "sort by the next column"),
    "sort_previous": Action(Scope.JOBS, "<", "sort by the previous column"),
    "window": Action(Scope.JOBS, "W", "choose how far back to list jobs"),
    "mark": Action(Scope.GRID, "space", "mark or unmark the job"),
    "mark_all": Action(Scope.GRID, "*", "mark or unmark all listed jobs"),
    "unfold": Action(Scope.GRID, "right", "show a run's tasks"),
    "fold": Action(Scope.GRID, "left,h", "hide a run's tasks"),
    "attempts": Action(Scope.GRID, "+", "show or hide earlier attempts"),
    "follow": Action(Scope.LOG, "F", "follow new output, or pause"),
    "stderr": Action(Scope.LOG, "e", "switch between stdout and stderr"),
    "wrap": Action(Scope.LOG, "w", "wrap long lines (on/off)"),
    "search": Action(Scope.LOG, "/", "search the whole file"),
    "next_match": Action(Scope.LOG, "n", "next match"),
    "previous_match": Action(Scope.LOG, "N", "previous match"),
    "copy_lines": Action(Scope.LOG, "y", "copy the visible lines"),
    "copy_log_path": Action(Scope.LOG, "Y", "copy the log's path"),
    "save_log": Action(Scope.LOG, "d", "download the log"),
    "pager": Action(Scope.LOG, "v", "open the log in $PAGER"),
    "pick_log": Action(Scope.LOG, "o", "choose another file as the log"),
    "pan_left": Action(Scope.LOG, "left", "scroll left"),
    "pan_right": Action(Scope.LOG, "right", "scroll right"),
    "next_metric": Action(Scope.PLOT, "n", "next metric"),
    "previous_metric": Action(Scope.PLOT, "N", "previous metric"),
    "pick_metrics": Action(Scope.PLOT, "o", "choose metrics"),
    "plot_source": Action(Scope.PLOT, "e", "plot the log, or a CSV or JSONL file"),
    "log_scale": Action(Scope.PLOT, "=", "logarithmic scale (on/off)"),
    "rank": Action(Scope.PLOT, ">", "rank a sweep: best first, worst first, off"),
    "rank_by": Action(Scope.PLOT, "b", "rank by the last value, or the best reached"),
    "export_metrics": Action(Scope.PLOT, "d", "save the table as CSV"),
    "enter_folder": Action(Scope.FILES, "l,right", "enter the folder, or view the file"),
    "leave_folder": Action(Scope.FILES, "h,left,backspace", "go to the parent folder"),
    "go_to": Action(Scope.FILES, ":", "go to a path on any cluster"),
    "filter_files": Action(Scope.FILES, "/", "filter by name, as in: loss *.png"),
    "sort_files": Action(Scope.FILES, ">", "sort by name, size or time"),
    "reverse_files": Action(Scope.FILES, "<", "reverse the order"),
    "hidden_files": Action(Scope.FILES, ".", "show or hide hidden files"),
    "folder_sizes": Action(Scope.FILES, "=", "measure folder sizes (du)"),
    "mark_file": Action(Scope.FILES, "space", "mark or unmark the entry"),
    "mark_all_files": Action(Scope.FILES, "*", "mark or unmark all listed entries"),
    "download_files": Action(Scope.FILES, "d", "download the selected files"),
    "upload": Action(Scope.FILES, "u", "upload into this folder"),
    "open_file": Action(Scope.FILES, "o", "download and open the file"),
    "edit_file": Action(Scope.FILES, "e", "edit the file in $EDITOR"),
    "follow_file": Action(Scope.FILES, "F", "follow the file (tail -f)"),
    "copy_paths": Action(Scope.FILES, "y", "copy the selected paths"),
    "cancel_transfer": Action(Scope.TRANSFERS, "c", "stop the transfer, keeping what arrived"),
    "retry": Action(Scope.TRANSFERS, "R", "resume, or overwrite the skipped files"),
    "clear_transfers": Action(Scope.TRANSFERS, "x", "clear finished transfers"),
    "open_destination": Action(Scope.TRANSFERS, "o", "open the local folder"),
    "troubled_nodes": Action(Scope.NODES, "a", "show partitions, or unavailable nodes"),
    "down": Action(Scope.MOVE, "j,down", "down"),
    "up": Action(Scope.MOVE, "k,up", "up"),
    "half_page_down": Action(Scope.MOVE, "ctrl+d", "half a page down"),
    "half_page_up": Action(Scope.MOVE, "ctrl+u", "half a page up"),
    "page_down": Action(Scope.MOVE, "pagedown", "page down"),
    "page_up": Action(Scope.MOVE, "pageup", "page up"),
    "top": Action(Scope.MOVE, "g,home", "top"),
    "bottom": Action(Scope.MOVE, "G,end", "bottom"),
    "jobs_view": Action(Scope.APP, "1", "show jobs"),
    "files_view": Action(Scope.APP, "2", "show files"),
    "transfers_view": Action(Scope.APP, "3", "show transfers"),
    "nodes_view": Action(Scope.APP, "4", "show free nodes and GPUs (sinfo)"),
    "clusters": Action(Scope.APP, "C", "show each cluster's connection"),
    "add_cluster": Action(Scope.APP, "A", "add a cluster"),
    "command_log": Action(Scope.APP, "L", "show the commands that slurmtui ran"),
    "theme": Action(Scope.APP, "t", "switch between light and dark"),
    "palette": Action(Scope.APP, "ctrl+p", "find an action by name"),
    "help": Action(Scope.APP, "?", "show this help"),
    "quit": Action(Scope.APP, "q", "quit"),
}

# The actions of the first release. Never add to it: users' configs may already use a later action's key.
_FIRST_ACTIONS = """
    submit rerun cancel hold requeue signal time_limit results copy download pull log last_error pin
    pins info cure usage plot links shell allocate forward files open zoom back next_pane previous_tab
    next_tab refresh filter preset columns sort_next sort_previous window mark mark_all unfold fold
    follow stderr wrap search next_match previous_match copy_lines copy_log_path save_log pager pick_log
    pan_left pan_right next_metric previous_metric pick_metrics plot_source log_scale rank
    export_metrics enter_folder leave_folder go_to filter_files sort_files reverse_files hidden_files
    folder_sizes mark_file mark_all_files download_files upload open_file edit_file follow_file
    copy_paths cancel_transfer retry clear_transfers open_destination troubled_nodes down up
    half_page_down half_page_up page_down page_up top bottom jobs_view files_view transfers_view
    nodes_view clusters add_cluster command_log theme palette help quit
""".split()  # noqa: SIM905

NO_KEY = "unbound"
"""A key that no terminal sends. Textual would take an empty string to mean the default keys."""

# The actions that are active together, for each place of the focus. MOVE and APP actions join each group.
_IN_ANY_VIEW = {"back", "open", "next_pane", "refresh"}
_ACTIVE_TOGETHER: tuple[tuple[set[Scope], set[str]], ...] = (
    ({Scope.JOBS, Scope.GRID}, set()),
    ({Scope.JOBS, Scope.LOG}, set()),
    ({Scope.JOBS}, {"enter_folder", "leave_folder", "hidden_files"}),
    ({Scope.JOBS, Scope.PLOT}, set()),
    ({Scope.NODES}, _IN_ANY_VIEW),
    ({Scope.FILES}, _IN_ANY_VIEW),
    ({Scope.TRANSFERS}, _IN_ANY_VIEW),
)

_NAMED_KEY = re.compile(
    r"(?:(?:ctrl|alt|shift)\+){0,3}(?:enter|escape|tab|space|comma|backspace|delete|insert|home|end"
    r"|pageup|pagedown|up|down|left|right|f[1-9]|f1[0-9])|(?:(?:ctrl|alt)\+){1,2}[a-z0-9]"
)
_KEY_ALIASES = {"esc": "escape", "return": "enter", "del": "delete", "pgup": "pageup", "pgdn": "pagedown"}


def parse_keys(text: str) -> list[str] | None:
    """Returns the keys in a comma-separated list, normalized, or None if one of them is not a key."""
    keys = []
    for written in (part.strip() for part in text.split(",")):
        key = _KEY_ALIASES.get(written.lower(), written.lower().replace("-", "+"))
        if len(written) == 1 and written.isprintable():
            keys.append(written)
        elif re.fullmatch(r"shift\+[a-z]", key):
            # Terminals send the capital letter.
            keys.append(key[-1].upper())
        elif _NAMED_KEY.fullmatch(key):
            keys.append(key)
        else:
            return None
    return keys


def keys_of(action: str, chosen: Mapping[str, str]) -> list[str]:
    return chosen.get(action, ACTIONS[action].keys).split(",")


def find_clash(chosen: Mapping[str, str]) -> tuple[str, str, str] | None:
    """Returns a rebound action, its key, and another action that the same key could mean."""
    return next((clash for clash in _clashes(chosen) if not _gives_way(clash[2], chosen)), None)


def with_keys_given_up(chosen: Mapping[str, str]) -> dict[str, str]:
    """Returns the bindings, with each newer action that lost a key to the user and the keys it has left."""
    keys = dict(chosen)
    for _, taken, other in _clashes(chosen):
        if _gives_way(other, chosen):
            keys[other] = ",".join(key for key in keys_of(other, keys) if key != taken) or NO_KEY
    return keys


def _gives_way(action: str, chosen: Mapping[str, str]) -> bool:
    return action not in _FIRST_ACTIONS and action not in chosen


def _clashes(chosen: Mapping[str, str]) -> Iterator[tuple[str, str, str]]:
    for action in chosen:
        for other in ACTIONS:
            if other == action or not _are_active_together(action, other):
                continue
            shared_by_default = set(keys_of(action, {})) & set(keys_of(other, {}))
            for key in keys_of(action, chosen):
                if key in keys_of(other, chosen) and key not in shared_by_default:
                    yield action, key, other


def _are_active_together(*actions: str) -> bool:
    return any(
        all(
            name in extra_actions or ACTIONS[name].scope in (*scopes, Scope.MOVE, Scope.APP)
            for name in actions
        )
        for scopes, extra_actions in _ACTIVE_TOGETHER
    )
