"""Random resized crops and flips by a tuned tf.data pipeline over TFRecords: `python plain_photographs.py FOLDER`."""

import sys
from pathlib import Path

import tensorflow as tf
from loader_timing import BATCH, SIDE, report

FILES = 8
FEATURES = {"image": tf.io.FixedLenFeature((), tf.string), "label": tf.io.FixedLenFeature((), tf.int64)}

folder = Path(sys.argv[1])
files = [str(folder / f"{number}.tfrecord") for number in range(FILES)]
for number, file in enumerate(files):
    if not Path(file).exists():
        with tf.io.TFRecordWriter(file) as writer:
            for path in sorted(folder.glob("images/*/*.jpg"))[number::FILES]:
                example = tf.train.Example()
                example.features.feature["image"].bytes_list.value.append(path.read_bytes())
                example.features.feature["label"].int64_list.value.append(int(path.parent.name))
                writer.write(example.SerializeToString())


def augmented(record):
    example = tf.io.parse_single_example(record, FEATURES)
    corner, sides, _ = tf.image.sample_distorted_bounding_box(
        tf.io.extract_jpeg_shape(example["image"]),
        tf.zeros((1, 0, 4)),
        min_object_covered=0,
        aspect_ratio_range=(3 / 4, 4 / 3),
        area_range=(0.08, 1),
        use_image_if_no_bounding_boxes=True,
    )
    window = tf.io.decode_and_crop_jpeg(example["image"], tf.concat([corner[:2], sides[:2]], 0), channels=3)
    pixels = tf.cast(tf.image.resize(window, (SIDE, SIDE)), tf.uint8)
    return tf.image.random_flip_left_right(pixels), example["label"]


options = tf.data.Options()
options.deterministic = False
options.threading.max_intra_op_parallelism = 1
records = tf.data.TFRecordDataset(files, num_parallel_reads=tf.data.AUTOTUNE).repeat().shuffle(512)
batches = records.map(augmented, tf.data.AUTOTUNE).batch(BATCH, drop_remainder=True).prefetch(tf.data.AUTOTUNE)
report(images for images, _ in batches.with_options(options))
