import re

import pytest

from tests.support.commands import in_process
from trainshed.config.target import load_target
from trainshed.doctor.selftest import fewest_workers, findings_of, selftest_recipe
from trainshed.runs.findings import Finding, RankFindings, findings_file
from trainshed.stages.plan import plan_run
from trainshed.store import Location
from trainshed.store.records import write_record


def rows_in(output):
    return {row[1]: row[0] for row in re.findall(r"(?m)^(ok|FAILED|skipped) +(.+?)  ", output)}


@pytest.mark.extended
def test_on_this_machine_all_passes_that_needs_no_gpu(tmp_path):
    rows = rows_in(output := in_process("selftest", "--store", tmp_path))
    assert [subject for subject, state in rows.items() if state != "ok"] == ["driver", "distinct GPUs", "cuDNN"]
    assert (len(rows), output.count("Gbit/s")) == (14, 6)


@pytest.mark.extended
def test_a_target_without_its_gpus_gets_the_whole_table_with_remedies(tmp_path):
    (target := tmp_path / "gpus.yaml").write_text("extends: local\ngpus: true\n")
    rows = rows_in(output := in_process("selftest", "--target", target, "--store", tmp_path, "--workers=1", status=1))
    assert [rows[subject] for subject in ("driver", "libraries", "cuDNN", "store")] == ["FAILED"] * 3 + ["ok"]
    assert "extra 'cuda'" in output


def test_a_shared_gpu_and_a_check_that_never_ended_fail(tmp_path):
    run = plan_run(selftest_recipe(), load_target("local"), Location(str(tmp_path)), "one", 2)
    for rank, running in enumerate([None, "XLA"]):
        found = [Finding("driver", "ok", "550"), *[Finding("XLA", "ok", "compiles")] * (running is None)]
        write_record(
            findings_file(run.attempt_folder, rank), RankFindings(findings=found, running=running, gpu="GPU-a")
        )
    driver, distinct, xla = findings_of(run)
    assert (driver.state, distinct.state, xla.state) == ("ok", "FAILED", "FAILED")
    assert xla.text.startswith("Rank 1")
    assert [fewest_workers(load_target(name)) for name in ("gpu", "multi-gpu")] == [2, 4]
