"""Says in plain words which try a job is at, how its last one failed, and why no node fits its pod."""

import re
from collections.abc import Sequence

from slurmtui.schedulers.kubernetes.objects import Phase, Pod, PodSpec, Workload

NODE_REASONS = ("StartError", "ContainerCannotRun", "ContainerStatusUnknown")
"""The reasons for a container's end whose message is the node's, and not the program's."""
_WRONG_LABELS = "didn't match Pod's node affinity/selector"


def failure_count(workload: Workload, pods: Sequence[Pod]) -> int:
    """Returns how many tries have failed. `pods` are those of one task, or of a Job that has no tasks."""
    failed = _failed(pods)
    if workload.is_indexed:
        count = max([len(failed), *(pod.earlier_failures + (pod in failed) for pod in pods)])
    else:
        # The Job's count outlasts its pods and trails them, and leaves out what a policy ignores.
        count = max(workload.job.status.failed, 0 if workload.job.spec.pod_failure_policy else len(failed))
    return count + sum(pod.main_status.failed_runs for pod in pods if not pod.has_ended)


def try_note(workload: Workload, pods: Sequence[Pod], *, is_next: bool = False) -> str | None:
    """Returns a text such as `try 2 of 7, after exit code 3`, or None before any has failed."""
    if not (failures := failure_count(workload, pods)):
        return None
    spec = workload.job.spec
    # Tasks that share one limit have no number of tries of their own.
    retries = spec.backoff_limit_per_index if workload.is_indexed else spec.backoff_limit
    total = f" of {retries + 1}" if retries is not None and failures <= retries else ""
    cause = _last_cause(pods)
    return f"try {failures + 1}{total}{' is next' * is_next}" + (f", after {cause}" if cause else "")


def _failed(pods: Sequence[Pod]) -> list[Pod]:
    # A pod that a hold stops also ends as Failed.
    return [pod for pod in pods if pod.status.phase == "Failed" and not pod.metadata.deletion_timestamp]


def _last_cause(pods: Sequence[Pod]) -> str | None:
    """Returns how the last try failed. It never quotes the program, as a note goes to webhooks."""
    failed = _failed(pods)
    pod = next((pod for pod in reversed(pods) if pod in failed or pod.main_status.failed_runs), None)
    if not pod:
        return None
    status = pod.main_status
    run = status.state.terminated or status.last_state.terminated or Phase()
    match pod.status.reason or run.reason:
        case "OOMKilled":
            return "running out of memory"
        case "DeadlineExceeded":
            return "hitting its time limit"
        case "Error" | "Completed" | "":
            return f"exit code {run.exit_code}" if run.exit_code else None
        case reason if reason in NODE_REASONS and run.message:
            return f"{reason}: {run.message}"
        case reason:
            return reason


def why_no_node_fits(message: str, pod: PodSpec, gpu_type_label: str) -> str:
    """Returns the reason in a scheduling message, with the labels that the nodes lack spelled out.

    For example: `0/3 nodes are available: 3 Insufficient cpu. no new claims to deallocate, preemption: ...`.
    """
    found = re.match(r"[0-9]+/[0-9]+ nodes are available: (.+?)\.(?: |$)", message)
    why = found[1] if found else message
    wanted = " and ".join(
        f"the GPU type {value}" if label == gpu_type_label else f"the label {label}={value}"
        for label, value in sorted(pod.node_selector.items(), key=lambda pair: pair[0] != gpu_type_label)
    )
    if wanted and pod.affinity is not None:
        why = why.replace(_WRONG_LABELS, f"lack {wanted}, or do not match its affinity")
    elif wanted:
        if why.partition(" ")[2] == f"node(s) {_WRONG_LABELS}":
            return f"no node has {wanted}"
        why = why.replace(_WRONG_LABELS, f"lack {wanted}")
    return f"no node fits: {why}"
