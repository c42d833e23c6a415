"""Describes a planned cluster, for `trainshed plan`."""

import shlex

from trainshed.config.emr_profile import EmrProfile
from trainshed.config.prices import estimate
from trainshed.config.target import Target
from trainshed.emr.names import MANAGED_POLICY_TAG
from trainshed.emr.requests import Requests
from trainshed.spark.sizing import lay_out


def _cost(profile: EmrProfile, nodes: int) -> str:
    cost = estimate(profile, nodes)
    if cost.unpriced:
        return f"unknown: there is no price for {', '.join(cost.unpriced)}. Name a table under emr.prices"
    amount = f"${cost.least:,.2f}" + (f" to ${cost.most:,.2f}" if cost.most > cost.least else "")
    spot = "; Spot is usually less" if profile.spot else ""
    return f"about {amount} an hour on demand{spot} ({cost.table.region} prices as of {cost.table.as_of})"


def _preparing(target: Target, workers: int) -> str:
    cheap, nodes = target.for_stage("prepare", workers)
    text = f"{nodes} x {' or '.join(cheap.profile.instance_types)} in a cluster of their own"
    dear, cost = estimate(target.profile, lay_out(target, workers).nodes), estimate(cheap.profile, nodes)
    if dear.unpriced or cost.unpriced:
        return text
    change = f"{'saves' if dear.least >= cost.most else 'adds'} ${abs(dear.least - cost.most):,.2f}"
    return f"{text}, at ${cost.most:,.2f} an hour. That {change} for each hour of preparing, and costs a second start"


def _new_cluster(target: Target, workers: int) -> dict[str, str]:
    profile, nodes, limits = target.profile, lay_out(target, workers).nodes, target.profile.limits
    unnamed = (
        f"those tagged {MANAGED_POLICY_TAG}, looked up when the run starts" if profile.finds_subnets else "default"
    )
    return {
        "Cluster": f"{profile.release} in {profile.region or 'the default Region'}",
        "Subnets": ", ".join(profile.subnets) or unnamed,
        "Primary": f"1 x {profile.primary_type}, on demand",
        **({"Driver": f"1 x {profile.spot.driver_type}, on demand"} if profile.spot else {}),
        "Nodes": f"{nodes} x {' or '.join(profile.instance_types)}, {'Spot' if profile.spot else 'on demand'}",
        "Roles": f"{profile.service_role} (service), {profile.instance_profile} (nodes)",
        "Ends": f"with the run, after {limits.idle_minutes} idle minutes, or after {limits.lifetime_hours:g} hours",
        "Cost": _cost(profile, nodes),
    }


def describe_cluster(target: Target, workers: int, requests: Requests) -> str:
    layout, existing = lay_out(target, workers), target.profile.cluster_id
    rows = {"Cluster": f"{existing}, which is left running"} if existing else _new_cluster(target, workers)
    if requests.prepare_job_flow:
        rows["Prepare"] = _preparing(target, workers)
    rows["Workers"] = (
        f"{workers}, each with {'1 GPU, ' if target.gpus else ''}{layout.cores} cores "
        f"and {layout.native_mib:,} MiB for TensorFlow"
    )
    lines = [f"{label:<8} {text}" for label, text in rows.items()]
    for step in requests.steps:
        command = shlex.join(step["HadoopJarStep"]["Args"]).replace(" --conf ", " \\\n    --conf ")
        lines += ["", f"Step {step['Name']}:", f"  {command}"]
    return "\n".join(lines)
