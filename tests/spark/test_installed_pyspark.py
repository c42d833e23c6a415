import sys

from trainshed.spark.installed_pyspark import skip_archives


def test_tasks_use_the_installed_pyspark(spark):
    import pyspark

    assert spark.parallelize([0], 1).map(lambda _: __import__("pyspark").__file__).collect() == [pyspark.__file__]


def test_another_spark_keeps_its_own_pyspark(tmp_path, monkeypatch):
    path = [str(tmp_path / "python/lib/pyspark.zip"), *sys.path]
    monkeypatch.setenv("SPARK_HOME", str(tmp_path))
    monkeypatch.setattr(sys, "path", list(path))
    skip_archives()
    assert sys.path == path
