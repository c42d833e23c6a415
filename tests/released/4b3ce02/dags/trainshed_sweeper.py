"""The Airflow DAG that ends trainshed's own EMR clusters once they have outlived their lifetime."""

from trainshed.orchestration.dag import sweeper_dag

sweeper_dag()
