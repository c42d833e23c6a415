"""Airflow on this machine: embedded for one run, or standalone with its UI."""
