"""The run of `trainshed selftest`, and the one table that its workers' findings make."""

from collections.abc import Iterator
from pathlib import Path

from trainshed.config.recipe import Recipe
from trainshed.config.target import Target
from trainshed.project.recipe_file import recipe_from
from trainshed.runs.findings import SELFTEST_SCRIPT, Finding, RankFindings, findings_file
from trainshed.runs.run import Run
from trainshed.spark.sizing import lay_out
from trainshed.store.records import read_record

_LONGEST_LIFE_HOURS = 1.5


def selftest_recipe() -> Recipe:
    script = str(Path(__file__).with_name("scripts") / SELFTEST_SCRIPT)
    return recipe_from({"name": "selftest", "train": {"script": script}, "recovery": {"restarts": 0}}, {}, "selftest")


def fewest_workers(target: Target) -> int | None:
    """Returns the self-test's worker count: two, so that there is a collective to try, or all GPUs of one node."""
    if target.kind == "local":
        return None
    return max(2, lay_out(target, 1).workers_per_node if target.emr else 1)


def short_lived(target: Target) -> Target:
    if target.emr is None:
        return target
    hours = min(target.emr.limits.lifetime_hours, _LONGEST_LIFE_HOURS)
    return target.with_profile(limits=target.emr.limits.model_copy(update={"lifetime_hours": hours}))


def _distinct_gpus(ranks: list[RankFindings]) -> Finding:
    if not all(gpus := [rank.gpu for rank in ranks]):
        return Finding("distinct GPUs", "skipped", "needs a GPU")
    if len(set(gpus)) < len(gpus):
        remedy = "Let YARN isolate its GPUs, or give each node one executor."
        return Finding("distinct GPUs", "FAILED", f"{len(gpus)} workers share {len(set(gpus))}. {remedy}")
    return Finding("distinct GPUs", "ok", f"{len(gpus)}, one for each worker")


def findings_of(run: Run) -> Iterator[Finding]:
    """Yields for each check its first failure, or else the first worker's finding."""
    stored = {rank: read_record(findings_file(run.attempt_folder, rank), RankFindings) for rank in range(run.workers)}
    ranks = {rank: found for rank, found in stored.items() if found}
    by_subject: dict[str, list[tuple[int, Finding]]] = {}
    for rank, found in ranks.items():
        cut_short = (
            [Finding(found.running, "FAILED", "It got no further. The error below says why.")] if found.running else []
        )
        for finding in (*found.findings, *cut_short):
            by_subject.setdefault(finding.subject, []).append((rank, finding))
    for subject, findings in by_subject.items():
        failed = [
            Finding(subject, "FAILED", f"Rank {rank}: {it.text}") for rank, it in findings if it.state == "FAILED"
        ]
        yield failed[0] if failed else findings[0][1]
        if subject == "driver":
            yield _distinct_gpus(list(ranks.values()))
