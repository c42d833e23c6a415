"""The messages between a worker and the driver, sent as lines of JSON."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from trainshed.runs.analysis import Analysis
from trainshed.runs.stage_results import Charts, ExportedModel, Scores
from trainshed.runs.timing import Timeline
from trainshed.runs.uncertainty import Replicates
from trainshed.store.records import Record, StoredFile, Versioned

BEAT_SECONDS = 0.5
STOP = "stop"
"""A command that a worker takes after its job: save at the next chance, and leave."""
WIND_UP = "wind up"
"""Tells a script's worker that the launch has failed: keep the checkpoint, say where the script stood, and leave."""

NO_GPU = (
    "TensorFlow sees no GPU, and this target asks for GPUs. Check the NVIDIA driver and the CUDA wheels, which "
    "trainshed's extra 'cuda' installs, or use a target without GPUs."
)

COMPARED = ("ours", "latest")
"""The folders in `Job.rescored_uri`."""

JobKind = Literal["train", "evaluate", "rescore", "predict", "script"]


class Job(Record):
    """The work that the driver assigns to a worker."""

    kind: JobKind
    run_uri: str
    lease: int
    prepared_uri: str
    snapshot: int | None
    gpu: Literal["none", "required", "pretend"]
    trained_uri: str | None = None
    """Another run whose model this job uses: a sweep's best trial, or the run to predict with."""
    rescored_uri: str | None = None
    """Rows of this run's data, as its own model takes them and as the one in `trained_uri` does."""
    rank: int = 0
    peers: list[str] = Field(default_factory=list)
    """`host:port` of each worker, by rank."""
    scratch: str = ""
    node_scratch: str | None = None
    """A folder that the node's workers share, and that outlasts their restarts."""
    threads: int = 1

    @property
    def hosts(self) -> int:
        return len({peer.rpartition(":")[0] for peer in self.peers})


class Phase(StrEnum):
    """What a worker is doing. The values appear in error messages."""

    LOADING = "loading its libraries"
    JOINING = "waiting for the others to start"
    BUILDING = "building the model"
    READING = "reading data"
    TRAINING = "training"
    SCORING = "scoring"
    WAITING = "waiting for the others"
    SAVING = "saving"
    DONE = "done"


class Hello(Record):
    """A task's first message: its token, its rank and its worker's address."""

    event: Literal["hello"] = "hello"
    token: str
    rank: int
    host: str
    port: int
    pid: int


class Beat(Record):
    """A worker's heartbeat, with its phase and progress."""

    event: Literal["beat"] = "beat"
    phase: Phase
    started: bool = False
    """Whether its first step or batch is done."""
    ticks: int = 0
    """A counter that grows whenever it gets something done outside the training step."""
    marker: int = 0
    """Twice the steps taken, plus one while it waits for the others' gradients."""


class Line(Record):
    """One line of a worker's output."""

    event: Literal["line"] = "line"
    text: str


class Timed(Record):
    """A worker's timings so far."""

    event: Literal["timed"] = "timed"
    timeline: Timeline


class Failed(Record):
    """A failure, whose cause decides whether the workers are restarted."""

    event: Literal["failed"] = "failed"
    cause: Literal["input", "lease", "fatal", "transient", "peer", "reclaimed"]
    """`transient` may not happen again; `peer` only follows from another's failure; `reclaimed` is a Spot loss."""
    message: str


class WorkerResult(Record):
    """One worker's share of a stage's result. After training it is empty: the snapshots hold that."""

    test: Scores | None = None
    """The scores of the whole test split. Only the first worker has these, and the next five."""
    validation: Scores | None = None
    analysis: Analysis | None = None
    samples_read: int = 0
    charts: Charts = Charts()
    replicates: dict[str, Replicates] = Field(default_factory=dict)
    """By split or, after rescoring, by the names in COMPARED."""
    true_and_predicted: list[tuple[float, float]] = Field(default_factory=list)
    confusion: list[tuple[int, int, int]] = Field(default_factory=list)
    files: list[StoredFile] = Field(default_factory=list)
    """The features or predictions that it wrote."""
    model: ExportedModel | None = None


class Done(Record):
    """A worker has finished its job."""

    event: Literal["done"] = "done"
    result: WorkerResult


class Stood(Record):
    """Where a script stood when its launch was wound up."""

    event: Literal["stood"] = "stood"
    waits: bool
    """Whether it was inside an operation of TensorFlow's, as a rank is that waits for another."""
    silent_seconds: float
    place: str


class Notice(Record):
    """The task's node is a Spot Instance that is about to be taken back."""

    event: Literal["notice"] = "notice"


class Exited(Record):
    """A worker's process has ended, or its task was lost."""

    event: Literal["exited"] = "exited"
    status: int | None
    """The exit status: negative for a signal, and None when the connection to its Spark task was lost."""


Event = Hello | Beat | Line | Timed | Failed | Done | Stood | Notice | Exited
_EVENTS: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])


def encode(message: Record) -> bytes:
    return message.model_dump_json().encode() + b"\n"


def decode(line: bytes) -> Event:
    return _EVENTS.validate_json(line)


SKIP_VARIABLE = "TRAINSHED_SKIP_MODEL_CHECK"
VERDICT = "verdict.json"


class ModelVerdict(Versioned):
    """The outcome of the model check that precedes a cluster."""

    format: int = 1
    outcome: Literal["passed", "skipped", "refused"]
    message: str
