"""The Airflow DAG trainshed_sweeper, which ends clusters that have outlived their lifetime. Keep one for an Airflow."""

from pathlib import Path

from trainshed.orchestration.dag import sweeper_dag

dag = sweeper_dag([str(Path(__file__).parents[1] / "emr_configs" / "cluster.yaml")])
