"""`trainshed allreduce`: the command line of Baidu's allreduce-test.py."""

from typing import Annotated, Any

import typer

from trainshed.bundled import bundled_path
from trainshed.cli.options import RunIdOption, SetOption, StoreOption, TargetOption
from trainshed.cli.run import start
from trainshed.cli.summary import print_summary
from trainshed.config.overrides import recipe_from
from trainshed.config.target import load_target
from trainshed.config.yaml_io import parse_overrides
from trainshed.errors import InputError
from trainshed.launch.mpi import Rank, follow
from trainshed.project.recipe_file import load_recipe
from trainshed.runs.run import DEFAULT_STORE, new_run_id, run_folder
from trainshed.store import Location
from trainshed.system.extras import require_extra


def _sizes(flag: str, text: str) -> list[int]:
    sizes = [size.strip() for size in text.split(",") if size.strip()]
    if not all(size.isdecimal() and int(size) > 0 for size in sizes):
        raise InputError(f"{flag} is '{text}'. Write positive whole numbers with commas between them, such as 256,512.")
    return [int(size) for size in sizes]


def allreduce(
    train_data: Annotated[str, typer.Option(help="Text with one sentence a line.")],
    validation_data: Annotated[str, typer.Option(help="Text that is scored during training and at its end.")],
    vocab: Annotated[str, typer.Option(help="`word` or `word count` on each line, commonest first.")],
    vocab_size: Annotated[int, typer.Option(help="With <UNK>, <S> and </S>.")] = 10000,
    batch_size: Annotated[int, typer.Option(min=1, help="Rows for each worker.")] = 256,
    max_word_length: Annotated[int, typer.Option(min=3, help="In bytes, with a start and an end mark.")] = 40,
    sequence_length: Annotated[int, typer.Option(min=1, help="Words in a row.")] = 20,
    max_iterations: Annotated[int, typer.Option(min=0, help="The step to stop at.")] = 100000,
    max_gradient_norm: Annotated[float, typer.Option(help="Clips the averaged gradient.")] = 10000,
    embedding_size: Annotated[int, typer.Option(min=1, help="Of a character.")] = 15,
    convolution_sizes: Annotated[str, typer.Option(help="Filters of width 1, 2, ...")] = "256,512,768,768,768,512,256",
    feedforward_sizes: Annotated[str, typer.Option(help="Dense layers.")] = "1024,1024",
    recurrent_sizes: Annotated[str, typer.Option(help="GRU layers.")] = "2048,2048,2048",
    workers: Annotated[int | None, typer.Option(metavar="N", help="Two, or one for each GPU or MPI rank.")] = None,
    target: TargetOption = "local",
    store: StoreOption = DEFAULT_STORE,
    run_id: RunIdOption = None,
    assignments: SetOption = None,
) -> None:
    """Train Baidu's character-CNN and GRU language model. Under mpirun or srun, each rank is one worker."""
    keys: dict[str, Any] = {
        "name": "allreduce",
        "description": "Baidu's character-CNN and GRU language model.",
        "data.train": train_data,
        "data.validation": validation_data,
        "data.test": validation_data,
        "data.holdout": 0,
        "data.vocab": vocab,
        "data.vocab_size": vocab_size,
        "model.args.max_word_length": max_word_length,
        "model.args.embedding_size": embedding_size,
        "model.args.convolution_sizes": _sizes("--convolution-sizes", convolution_sizes),
        "model.args.feedforward_sizes": _sizes("--feedforward-sizes", feedforward_sizes),
        "model.args.recurrent_sizes": _sizes("--recurrent-sizes", recurrent_sizes),
        "train.worker_batch_size": batch_size,
        "train.sequence_length": sequence_length,
        "train.steps": max_iterations,
        "train.clip_norm": max_gradient_norm,
    }
    # Loaded by path, so that a file of that name in the current folder is not used instead.
    baidus = load_recipe(bundled_path("recipes") / "billion-word.yaml", keys)
    recipe = recipe_from(baidus.model_dump(mode="json"), parse_overrides(assignments or []), "allreduce")
    root, rank = Location.parse(store), Rank.of_this_process()
    if rank is None:
        print_summary(start(recipe, load_target(target), root, run_id, workers))
        return
    if target != "local" or workers not in (None, rank.size):
        raise InputError(f"The {rank.size} MPI ranks are the workers. Leave --target and --workers out.")
    require_extra("local", "Training under MPI")
    if rank.number:
        raise typer.Exit(follow(rank, root, recipe.recovery.startup_seconds))
    from trainshed.stages.runner.mpi_run import lead

    lead(rank, recipe, root, run_id := run_id or new_run_id(recipe.name))
    print_summary(run_folder(root, run_id))
