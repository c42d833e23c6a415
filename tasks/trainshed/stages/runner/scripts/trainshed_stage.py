"""What spark-submit starts. It lies alone in its folder, because Python puts that folder on the import path."""

from trainshed.spark.installed_pyspark import skip_archives

if __name__ == "__main__":
    skip_archives()
    from trainshed.stages.runner.spark_driver import main

    main()
