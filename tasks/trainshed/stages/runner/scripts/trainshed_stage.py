"""The script that spark-submit starts. It is alone in its folder, which Python puts on the import path."""

import threading

from trainshed.spark.installed_pyspark import skip_archives
from trainshed.system.imports import import_for_good

if __name__ == "__main__":
    skip_archives()
    from trainshed.spark.session import start_spark

    # The stages load while Java starts the context. That must not wait: YARN gives a driver 100 s for it.
    loading = threading.Thread(target=import_for_good, args=("trainshed.stages.runner.spark_driver", "scipy.special"))
    loading.start()
    start_spark()
    loading.join()
    from trainshed.stages.runner.spark_driver import main

    main()
