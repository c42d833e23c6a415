"""The Airflow DAGs. Nothing else in the package imports Airflow, and this file must not."""
