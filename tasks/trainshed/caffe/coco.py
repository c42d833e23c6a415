"""Converts COCO's captions and photographs to the DataFrame that LRCN's CoSData layer reads."""

import json
import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from trainshed.caffe.captions import UNKNOWN, sentence_columns
from trainshed.data.readers.image_decoding import BadRecord, decode_image
from trainshed.errors import InputError
from trainshed.store import Location
from trainshed.system.text_encoding import decode_file

_ROWS_IN_A_GROUP, _GROUPS_IN_A_FILE, _READS_AT_ONCE = 64, 16, 8
_SCHEMA = pa.schema(
    {"id": pa.string(), "data": pa.struct({"height": pa.int32(), "width": pa.int32(), "image": pa.binary()})}
    | {"label": pa.int32()}
    | dict.fromkeys(("input_sentence", "cont_sentence", "target_sentence"), pa.list_(pa.int32()))
)


class Caption(NamedTuple):
    id: str
    image: Location
    text: str


def read_captions(file: Location, images: Location) -> list[Caption]:
    """Reads COCO's captions, shuffled: Caffe reads in order, and one image's captions would share a batch."""
    if not file.is_file():
        raise InputError(f"{file} does not exist. Check the path.")
    try:
        document = json.loads(decode_file(file.read(), str(file)))
        places = {str(image["id"]): images / image["file_name"] for image in document["images"]}
        rows = [(str(each["id"]), str(each["image_id"]), each["caption"].strip()) for each in document["annotations"]]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{file} does not hold COCO's captions ({error!r:.200}). Give JSON with `images` (id, file_name) and "
            "`annotations` (id, image_id, caption)."
        ) from None
    if strays := [row for row in rows if row[1] not in places]:
        name, image, _ = strays[0]
        raise InputError(f"{file}: the caption {name} is of the image {image}, which `images` lacks. Add it there.")
    if not rows:
        raise InputError(f"{file} has no captions. Give the file that has them in `annotations`.")
    captions = [Caption(name, places[image], text) for name, image, text in sorted(rows)]
    random.Random(0).shuffle(captions)
    return captions


def _photograph(file: Location) -> dict[str, Any]:
    try:
        height, width, _ = decode_image(data := file.read(), upright=False).shape
    except (FileNotFoundError, IsADirectoryError):
        raise InputError(f"{file} does not exist. Name the folder that holds the photographs.") from None
    except BadRecord as error:
        raise InputError(f"{file} {error}.") from None
    return {"height": height, "width": width, "image": data}


def write_parts(captions: Sequence[Caption], words: Sequence[str], length: int, folder: Path) -> list[Path]:
    ids, rows = {word: number for number, word in enumerate(words, UNKNOWN)}, _ROWS_IN_A_GROUP * _GROUPS_IN_A_FILE
    with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
        for first in range(0, len(captions), rows):
            some = captions[first : first + rows]
            records = [
                {"id": each.id, "data": data, "label": 0} | sentence_columns(each.text, ids, length)
                for each, data in zip(some, pool.map(_photograph, (each.image for each in some)), strict=True)
            ]
            path = folder / f"part-{first // rows:05d}.parquet"
            pq.write_table(pa.Table.from_pylist(records, _SCHEMA), path, _ROWS_IN_A_GROUP)
    return sorted(folder.glob("part-*.parquet"))
