"""One Airflow DAG for each bundled recipe. For a recipe of your own, call `recipe_dag` with the path of its file."""

from trainshed.bundled import bundled_names
from trainshed.orchestration.dag import recipe_dag

for name in bundled_names("recipes"):
    recipe_dag(name)
