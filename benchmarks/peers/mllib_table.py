"""Fits and applies MLlib's encoders to the click table: `spark-submit mllib_table.py TABLE OUTPUT`."""

import sys
import time

from pyspark.ml import Pipeline
from pyspark.ml.feature import Imputer, StandardScaler, StringIndexer, VectorAssembler
from pyspark.sql import SparkSession, functions

spark = SparkSession.builder.getOrCreate()
spark.sparkContext.setLogLevel("ERROR")
began = time.perf_counter()
frame = spark.read.parquet(sys.argv[1])
numbers, ids = ([name for name, kind in frame.dtypes if kind == wanted] for wanted in ("double", "string"))
filled, indices = [f"{name}_filled" for name in numbers], [f"{name}_index" for name in ids]
stages = [
    Imputer(inputCols=numbers, outputCols=filled),
    VectorAssembler(inputCols=filled, outputCol="raw"),
    StandardScaler(inputCol="raw", outputCol="numbers", withMean=True),
    StringIndexer(inputCols=ids, outputCols=indices, handleInvalid="keep"),
]
encoded = Pipeline(stages=stages).fit(frame).transform(frame)
encoded.select("numbers", "clicked", *(functions.col(name).cast("int") for name in indices)).write.parquet(sys.argv[2])
print("seconds", time.perf_counter() - began)
