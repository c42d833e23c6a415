import pytest

from trainshed.config.recipe import Recovery
from trainshed.launch.protocol import Beat, Done, Exited, Failed, Hello, Phase, WorkerResult
from trainshed.launch.watchdog import Watchdog
from trainshed.worker.__main__ import failure_of


def watchdog(present=3):
    watchdog = Watchdog(3, Recovery(startup_seconds=100, stall_seconds=10), now=0)
    for rank in range(present):
        watchdog.note(rank, Hello(token="", rank=rank, host=f"host{rank}", port=1, pid=100 + rank), 0)
    return watchdog


def verdict_after(seconds, *beats):
    """Each worker repeats one beat; None falls silent after a first one."""
    dog = watchdog()
    for now in (1, 1 + seconds):
        for rank, beat in enumerate(beats):
            if beat or now == 1:
                dog.note(rank, beat or training(9), now)
    verdict = dog.verdict(1 + seconds)
    return verdict and verdict.message


def training(marker, phase=Phase.TRAINING):
    return Beat(phase=phase, started=True, marker=marker)


@pytest.mark.parametrize(
    ("deadline", "beats", "message"),
    [
        (10, [training(9), training(8), training(9)], "rank 1 (process 101 on host1) is stuck training after step 4"),
        (10, [training(8), training(8), training(8, Phase.READING)], "rank 2 (process 102 on host2) is stuck reading"),
        (10, [training(9), None, training(9)], "rank 1 (process 101 on host1) has sent no heartbeat"),
        (10, [training(9)] * 3, "the network between them"),
        (100, [training(8, Phase.WAITING), training(8, Phase.SCORING), training(8, Phase.WAITING)], "is stuck scoring"),
        (300, [training(8, Phase.SAVING), training(9), training(9)], "rank 0 (process 100 on host0) is stuck saving"),
        (
            100,
            [Beat(phase=Phase.JOINING)] * 2 + [Beat(phase=Phase.LOADING)],
            "rank 2 (process 102 on host2) is stuck load",
        ),
    ],
)
def test_each_deadline_fires_on_time_and_names_the_rank(deadline, beats, message):
    assert verdict_after(deadline - 0.1, *beats) is None
    assert message in verdict_after(deadline + 0.1, *beats)


def test_a_worker_that_waits_silently_for_the_others_to_start_is_not_blamed():
    dog = watchdog()
    for rank in (0, 1):
        dog.note(rank, Beat(phase=Phase.JOINING), 1)
    assert dog.verdict(100.9) is None
    assert "Worker rank 2" in dog.verdict(101.1).message


def test_a_task_that_spark_never_started_is_named():
    assert "Spark never started worker rank 2" in watchdog(present=2).verdict(101).message


def test_the_cause_outranks_its_echo_even_when_it_arrives_later():
    dog = watchdog()
    dog.note(0, Failed(cause="peer", message="lost its connection"), 1)
    assert dog.verdict(2) is None
    dog.note(2, Failed(cause="fatal", message="a bug"), 2)
    dog.note(2, Exited(status=1), 2)
    assert dog.verdict(2) == Failed(cause="fatal", message="Worker rank 2 (process 102 on host2): a bug")


def test_running_out_of_memory_is_reported_as_that():
    dog = watchdog()
    dog.note(1, Exited(status=-9), 1)
    assert "ran out of memory" in dog.verdict(1).message
    assert failure_of(MemoryError()).message.startswith("ran out of memory")


def test_an_error_of_nccls_restarts_the_workers_and_another_does_not():
    unknown = type("UnknownError", (Exception,), {})
    assert [failure_of(unknown(text)).cause for text in ("NCCL: remote process exited", "a bug")] == ["peer", "fatal"]


def test_results_count_only_when_all_are_in():
    dog = watchdog()
    for rank in (2, 0, 1):
        assert dog.results is None
        dog.note(rank, Done(result=WorkerResult(test={"rank": rank})), 1)
        dog.note(rank, Exited(status=-9), 1)
    assert [result.test for result in dog.results] == [{"rank": 0}, {"rank": 1}, {"rank": 2}]
