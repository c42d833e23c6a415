"""Prepares text on Spark: splits it into words, settles the vocabulary and encodes the sentences."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from trainshed.data.catalog import Catalog
from trainshed.data.corpus import vocabulary
from trainshed.data.corpus.parts import TokenMapper, count_words, write_text_parts
from trainshed.data.corpus.sentence_keys import hashed_words, sentence_keys
from trainshed.data.formats import Source
from trainshed.data.readers.csv.pieces import CsvText, csv_text_pieces
from trainshed.data.readers.text import TextPiece, text_pieces
from trainshed.data.shards.arrow_io import Part, deserialize, serialize, write_table
from trainshed.data.shards.earlier_model import EarlierModel, extended
from trainshed.data.shards.prepared import Manifest, vocabulary_in
from trainshed.data.shards.schema import VOCABULARY, Schema, text_schema
from trainshed.data.shards.writer import StatsBySplit
from trainshed.data.splitting.sides import divide
from trainshed.data.splitting.trained_rows import TrainedRows
from trainshed.spark.session import task_scratch
from trainshed.stages.prepare.passes import PrepareJob
from trainshed.store import Location
from trainshed.store.records import StoredFile

_FILES_IN_A_TASK = 1000

Piece = TextPiece | CsvText


def text_parts(job: PrepareJob, sources: dict[str, Source]) -> dict[str, list[Part]]:
    data, size = job.plan, job.piece_bytes

    def pieces_of(source: Source) -> Sequence[Piece]:
        if source.format != "csv":
            return text_pieces(source.files, size)
        found = job.map(lambda file: csv_text_pieces(file, data.csv, size, task_scratch()), source.files)
        return [piece for pieces in found for piece in pieces]

    pieces = {split: _grouped(pieces_of(source), size) for split, source in sources.items()}
    return job.first_pass(pieces, lambda group, stem: write_text_parts(group, data.text, stem, size, task_scratch()))


def _mapper_for(job: PrepareJob, words: Sequence[str]) -> TokenMapper:
    table = job.scratch / "vocabulary.arrow"
    write_table(pa.table({"word": pa.array(words, pa.string())}), table)
    return TokenMapper(table.uri, job.plan.text)


def prepare_text(job: PrepareJob, catalog: Catalog) -> Manifest:
    data = job.plan
    given = catalog.vocab and vocabulary.from_file(catalog.vocab, data.text, data.vocab_size)
    earlier, hashed, before = EarlierModel.of(data.earlier_model), hashed_words(data.text), TrainedRows(job.scratch)
    if earlier and earlier.vocabulary:
        before = TrainedRows.of_run(earlier.folder.parent).only(lambda each: each == hashed)
    division = divide(job.map, data, text_parts(job, catalog.splits), sentence_keys, hashed, before, job.scratch)
    parts = division.parts
    words = given or vocabulary.from_counts(_count(job, parts["train"]), data.text, data.vocab_size)
    if not given and earlier and set(data.text.special_tokens) <= set(earlier.vocabulary):
        words = extended(earlier.vocabulary, words, data.vocab_size)

    listing = "".join(f"{word}\n" for word in words).encode()
    (job.folder / VOCABULARY).write(listing)
    mapper = _mapper_for(job, words)
    schema = text_schema(len(words), words.index(data.text.unknown))
    stats = job.second_pass(parts, lambda item: mapper.finish(item.part, item.first_row), schema)
    return job.manifest(schema, stats, [StoredFile.of(VOCABULARY, listing)], division)


def encode_text(job: PrepareJob, parts: Sequence[Part], schema: Schema, model_folder: Location) -> StatsBySplit:
    mapper = _mapper_for(job, vocabulary_in((model_folder / VOCABULARY).read()))
    return job.second_pass({"test": parts}, lambda item: mapper.finish(item.part, item.first_row), schema)


def _grouped(pieces: Sequence[Piece], piece_bytes: int) -> list[list[Piece]]:
    """Groups pieces so that small files share a task."""
    groups: list[list[Piece]] = []
    size = piece_bytes
    for piece in pieces:
        if size >= piece_bytes or len(groups[-1]) >= _FILES_IN_A_TASK:
            groups.append([])
            size = 0
        groups[-1].append(piece)
        size += piece.size
    return groups


def _count(job: PrepareJob, parts: Sequence[Part]) -> pa.Table:
    """Counts the training words. One task sums each bucket of words, and only its commonest reach the driver."""
    limit = job.plan.vocab_size
    buckets = min(len(parts), job.spark.defaultParallelism)

    def counted(some: Iterable[Part]) -> Iterator[tuple[int, bytes]]:
        for sums in vocabulary.summed(map(count_words, some)):
            for bucket, table in vocabulary.by_bucket(sums, buckets):
                yield bucket, serialize(table)

    def best(blocks: Iterable[tuple[int, bytes]]) -> list[bytes]:
        return [serialize(vocabulary.commonest((deserialize(block) for _, block in blocks), limit))]

    counts = job.spark.parallelize(parts, buckets).mapPartitions(counted)
    return vocabulary.commonest(map(deserialize, counts.partitionBy(buckets, int).mapPartitions(best).collect()), limit)
