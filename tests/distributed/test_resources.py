import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from structclip.distributed.resources import (
    READ_TASK_CPUS,
    WorkerConfig,
    list_launcher_nodes,
    plan_embedding,
    plan_workers,
)
from structclip.errors import StructclipError


@settings(derandomize=True)
@given(st.lists(st.integers(0, 16), min_size=1, max_size=4).filter(any), st.data())
def test_workers_fit_and_leave_room_for_a_data_task(cpus, data):
    plan = plan_workers([{"CPU": count} for count in cpus], data.draw(st.integers(1, sum(cpus))))
    assert sum(count // plan.threads for count in cpus) >= plan.count
    assert plan.reserved_cpus + READ_TASK_CPUS <= plan.threads


def test_by_default_every_gpu_trains():
    assert plan_workers([{"CPU": 16}, {"CPU": 8, "GPU": 4}], None) == WorkerConfig(4, True, 1, 0.5, 5)
    assert plan_workers([{"CPU": 2}], None) == WorkerConfig(1, False, 2, 1, is_single_node=True)


@pytest.mark.parametrize(("cpu_count", "gpu_count", "expected"), [(16, 1, 15), (96, 8, 11), (2, 2, 1), (128, 1, 16)])
def test_a_gpu_worker_reads_with_its_share_of_the_other_cores(cpu_count, gpu_count, expected):
    assert plan_workers([{"CPU": cpu_count, "GPU": gpu_count}], None).read_task_count == expected


@pytest.mark.parametrize(
    ("node", "description"), [({"CPU": 2}, "2 CPUs and no GPU"), ({"CPU": 8, "GPU": 2}, "2 GPUs and 8 CPUs")]
)
def test_more_workers_than_can_ever_fit_are_refused_with_the_sums(node, description):
    with pytest.raises(StructclipError, match=f"--workers 3: .* {description}"):
        plan_workers([node], 3)


def test_gpu_nodes_that_the_launcher_has_yet_to_start_count():
    node_types = {"head": {"resources": {"CPU": 0}}, "gpu": {"resources": {"CPU": 48, "GPU": 4}, "max_workers": 2}}
    assert plan_workers(list_launcher_nodes({"available_node_types": node_types}), None).count == 8
    assert list_launcher_nodes({"provider": {"type": "local"}}) == []


@pytest.mark.parametrize(
    ("nodes", "requested_count", "expected"),
    [
        ([{"CPU": 0}, {"CPU": 16}, {"CPU": 8}], None, (6, 4)),
        ([{"CPU": 1}, {"CPU": 2}], None, (3, 1)),
        ([{"CPU": 16}, {"CPU": 48, "GPU": 4}], None, (4, 12)),
        ([{"CPU": 16}], 2, (2, 8)),
    ],
)
def test_embedding_uses_the_whole_cluster(nodes, requested_count, expected):
    assert plan_embedding(nodes, requested_count) == expected
