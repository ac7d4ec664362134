"""Which try a Job is at, and why its pod fits on no node."""

import msgspec
import pytest

from slurmtui.schedulers.kubernetes.objects import BatchJob, Pod, PodSpec, Workload
from slurmtui.schedulers.kubernetes.pods import try_note, why_no_node_fits

LABELS = "node(s) didn't match Pod's node affinity/selector"
INDEXED = {"completionMode": "Indexed"}


def failed_pod(reason="Error", **metadata):
    ended = {"terminated": {"reason": reason, "exitCode": 3, "message": "the log's last words"}}
    return {"metadata": metadata, "status": {"phase": "Failed", "containerStatuses": [{"state": ended}]}}


@pytest.mark.parametrize(
    ("spec", "counted", "pods", "note"),
    [
        ({}, 0, [failed_pod("OOMKilled")], "try 2 of 7, after running out of memory"),
        ({}, 3, [failed_pod()], "try 4 of 7, after exit code 3"),
        ({}, 2, [], "try 3 of 7"),
        ({}, 0, [failed_pod(deletionTimestamp="2026-01-01T00:00:00Z")], None),
        ({"podFailurePolicy": {}}, 0, [failed_pod()], None),
        (INDEXED, 5, [failed_pod()], "try 2, after exit code 3"),
        (
            INDEXED | {"backoffLimitPerIndex": 3},
            9,
            [failed_pod(annotations={"batch.kubernetes.io/job-index-failure-count": "1"})],
            "try 3 of 4, after exit code 3",
        ),
    ],
)
def test_a_try_counts_only_what_the_job_counts(spec, counted, pods, note):
    job = msgspec.convert({"metadata": {}, "spec": spec, "status": {"failed": counted}}, BatchJob)
    workload = Workload(job, msgspec.convert(pods, list[Pod]))
    assert try_note(workload, workload.pods) == note


@pytest.mark.parametrize(
    ("reasons", "more", "said"),
    [
        (f"3 {LABELS}", {}, "no node has the GPU type H100"),
        (
            f"1 Insufficient gpu, 2 {LABELS}",
            {},
            "no node fits: 1 Insufficient gpu, 2 node(s) lack the GPU type H100",
        ),
        (
            f"3 {LABELS}",
            {"affinity": {}},
            "no node fits: 3 node(s) lack the GPU type H100, or do not match its affinity",
        ),
        ("3 Insufficient gpu", {}, "no node fits: 3 Insufficient gpu"),
    ],
)
def test_a_gpu_type_is_blamed_only_for_the_nodes_that_lack_it(reasons, more, said):
    pod = msgspec.convert({"nodeSelector": {"type": "H100"}} | more, PodSpec)
    assert why_no_node_fits(f"0/3 nodes are available: {reasons}. preemption: no.", pod, "type") == said
