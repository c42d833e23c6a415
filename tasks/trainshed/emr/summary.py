"""Describes a planned cluster, for `trainshed plan`."""

import shlex

from trainshed.config.emr_profile import EmrProfile
from trainshed.config.prices import estimate
from trainshed.config.target import Target
from trainshed.emr.requests import Requests
from trainshed.spark.sizing import lay_out


def _cost(profile: EmrProfile, nodes: int) -> str:
    cost = estimate(profile, nodes)
    if cost.unpriced:
        return f"unknown: there is no price for {', '.join(cost.unpriced)}. Name a table under emr.prices"
    amount = f"${cost.least:,.2f}" + (f" to ${cost.most:,.2f}" if cost.most > cost.least else "")
    spot = "; Spot is usually less" if profile.spot else ""
    return f"about {amount} an hour on demand{spot} ({cost.table.region} prices as of {cost.table.as_of})"


def describe_cluster(target: Target, workers: int, requests: Requests) -> str:
    profile, layout = target.profile, lay_out(target, workers)
    limits, market = profile.limits, "Spot" if profile.spot else "on demand"
    rows = {
        "Cluster": f"{profile.release} in {profile.region or 'the default Region'}",
        "Primary": f"1 x {profile.primary_type}, on demand",
        "Nodes": f"{layout.nodes} x {' or '.join(profile.instance_types)}, {market}",
        "Workers": f"{workers}, each with {'1 GPU, ' if target.gpus else ''}{layout.cores} cores "
        f"and {layout.native_mib:,} MiB for TensorFlow",
        "Roles": f"{profile.service_role} (service), {profile.instance_profile} (nodes)",
        "Ends": f"with the run, after {limits.idle_minutes} idle minutes, or after {limits.lifetime_hours:g} hours",
        "Cost": _cost(profile, layout.nodes),
    }
    lines = [f"{label:<8} {text}" for label, text in rows.items()]
    for step in requests.steps:
        command = shlex.join(step["HadoopJarStep"]["Args"]).replace(" --conf ", " \\\n    --conf ")
        lines += ["", f"Step {step['Name']}:", f"  {command}"]
    return "\n".join(lines)
