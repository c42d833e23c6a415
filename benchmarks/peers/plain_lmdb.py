"""An LMDB's records as TFRecords, by a plain Python loop: `python plain_lmdb.py LMDB OUTPUT`."""

import sys
import time

import lmdb
import numpy as np
import tensorflow as tf

from trainshed.data.readers.caffe_datum import Datum

began = time.perf_counter()
database = lmdb.open(sys.argv[1], readonly=True, lock=False)
with database.begin() as transaction, tf.io.TFRecordWriter(sys.argv[2]) as writer:
    for key, value in transaction.cursor():
        datum = Datum.FromString(value)
        planes = np.frombuffer(datum.data, np.uint8).reshape(datum.channels, datum.height, datum.width)
        features = {
            "SampleID": tf.train.Feature(bytes_list=tf.train.BytesList(value=[key])),
            "image": tf.train.Feature(bytes_list=tf.train.BytesList(value=[planes.transpose(1, 2, 0).tobytes()])),
            "label": tf.train.Feature(int64_list=tf.train.Int64List(value=[datum.label])),
        }
        writer.write(tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString())
print("seconds", time.perf_counter() - began)
