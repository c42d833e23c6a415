"""Our prepare stage on a Spark whose Python workers are up: `python warm_prepare.py LMDB_OR_CSV STORE`."""

import sys
import time

from pyspark import SparkConf, SparkContext

from trainshed.config.target import load_target
from trainshed.project.recipe_file import load_recipe
from trainshed.spark.submit import submit_arguments
from trainshed.stages.prepare.stage import prepare_data
from trainshed.store import Location

settings = [argument.split("=", 1) for argument in submit_arguments(load_target("local"), 2, "", []) if "=" in argument]
spark = SparkContext(appName="warm", conf=SparkConf().setAll(settings))
spark.setLogLevel("ERROR")
spark.parallelize(range(2), 2).foreach(lambda _: __import__("trainshed.stages.prepare.stage"))
name, label = ("breast-cancer", "y") if sys.argv[1].endswith(".csv") else ("mnist", None)
recipe = load_recipe(name, {"data.train": sys.argv[1], "data.test": None, "data.label": label})
began = time.perf_counter()
prepare_data(spark, recipe, Location(sys.argv[2]))
print("seconds", time.perf_counter() - began)
