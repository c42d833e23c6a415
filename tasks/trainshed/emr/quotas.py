"""EC2's vCPU quotas, and how much of each a cluster holds until it has terminated."""

import re
from collections import Counter
from typing import NamedTuple

from trainshed.emr.client import Document
from trainshed.emr.instances import wanted_in


class Quota(NamedTuple):
    code: str
    name: str


_STANDARD = "Standard (A, C, D, H, I, M, R, T, Z)"
# On demand, then Spot.
_BY_FAMILY = {
    "g": (
        Quota("L-DB2E81BA", "Running On-Demand G and VT instances"),
        Quota("L-3819A6DF", "All G and VT Spot Instance Requests"),
    ),
    "p": (Quota("L-417A185B", "Running On-Demand P instances"), Quota("L-7212CCBC", "All P Spot Instance Requests")),
    "standard": (
        Quota("L-1216C47A", f"Running On-Demand {_STANDARD} instances"),
        Quota("L-34B43A08", f"All {_STANDARD} Spot Instance Requests"),
    ),
}


def quota_of(instance_type: str, spot: bool) -> Quota:
    return _BY_FAMILY.get(instance_type[0], _BY_FAMILY["standard"])[spot]


def vcpus_of(instance_type: str) -> int:
    size = re.search(r"(\d*)x[a-z]*$", instance_type)
    return 4 * int(size[1] or 1) if size else 2


def most_vcpus(job_flow: Document) -> Counter[Quota]:
    """Returns what a cluster needs if each fleet gets its largest type, and Spot falls back to on demand."""
    needed: Counter[Quota] = Counter()
    fleets = job_flow["Instances"].get("InstanceFleets", [{}])
    timeout = fleets[-1].get("LaunchSpecifications", {}).get("SpotSpecification", {}).get("TimeoutAction")
    for wanted in wanted_in(job_flow):
        largest: Counter[Quota] = Counter()
        for spot in {wanted.spot, wanted.spot and timeout != "SWITCH_TO_ON_DEMAND"}:
            for kind in wanted.types:
                largest |= Counter({quota_of(kind, spot): vcpus_of(kind) * wanted.count})
        needed += largest
    return needed
