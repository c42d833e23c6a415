"""What an hour of a cluster costs, from a dated table."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import NonNegativeFloat

from trainshed.bundled import bundled_path
from trainshed.config.emr_profile import EmrProfile
from trainshed.config.settings import Settings, validate
from trainshed.config.yaml_io import read_yaml


class PriceTable(Settings):
    as_of: str
    region: str
    emr_share: NonNegativeFloat
    hourly: dict[str, NonNegativeFloat]


@dataclass(frozen=True)
class Estimate:
    """A cluster's hourly cost, or the instance types for which the table has no price."""

    table: PriceTable
    unpriced: list[str]
    least: float = 0.0
    most: float = 0.0
    """A fleet may be filled with its cheapest type or its dearest. Both figures are on-demand prices."""


def estimate(profile: EmrProfile, nodes: int) -> Estimate:
    path = Path(profile.prices) if profile.prices else bundled_path("emr_configs") / "tables" / "prices.yaml"
    table = validate(PriceTable, read_yaml(path), str(path))
    if unpriced := sorted({*profile.other_nodes, *profile.instance_types} - table.hourly.keys()):
        return Estimate(table, unpriced)
    others = sum(table.hourly[kind] for kind in profile.other_nodes)
    totals = [(others + nodes * table.hourly[kind]) * (1 + table.emr_share) for kind in profile.instance_types]
    return Estimate(table, [], min(totals), max(totals))
