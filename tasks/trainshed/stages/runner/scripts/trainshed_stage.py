"""The script that spark-submit starts. It is alone in its folder, which Python puts on the import path."""

from trainshed.spark.installed_pyspark import skip_archives

if __name__ == "__main__":
    skip_archives()
    from trainshed.stages.runner.spark_driver import main

    main()
