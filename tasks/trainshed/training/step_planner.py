"""Plans where each block of steps ends, and what is due then. All workers compute the same answers."""

from dataclasses import dataclass, replace

from trainshed.config.recipe import Recipe

# A block is several steps in one call. Its length changes no arithmetic, only how soon a stop is noticed.
_BLOCK_SECONDS = 0.5
_BLOCK_BYTES = 32 * 2**20
# A GPU takes a batch of photographs in a fraction of the time, and has the memory.
_BLOCK_BYTES_ON_GPU = 256 * 2**20
# Workers wait for each other after a block, which a round is meant to spare them. Only progress reports split one.
_UNBROKEN_ROUND_SECONDS = 5.0


def _next_multiple(step: int, every: int) -> int:
    return (step // every + 1) * every


@dataclass(frozen=True)
class StepPlanner:
    """The schedule of blocks, averaging rounds, validations and snapshots."""

    last_step: int
    round_every: int | None
    """The steps between averaging rounds. None if every step all-reduces, so that the workers never drift apart."""
    validate_every: int | None
    snapshot_every: int | None

    @classmethod
    def of(cls, recipe: Recipe, round_every: int | None, validates: bool) -> "StepPlanner":
        train = recipe.train
        return cls(
            train.last_step, round_every, train.validate_every if validates else None, recipe.snapshots.every_steps
        )

    def block_steps(self, step_seconds: float, step_bytes: float, on_gpu: bool = False) -> float:
        """Returns the most steps that a block should take."""
        unbroken = min(self.round_every or 1, _UNBROKEN_ROUND_SECONDS / step_seconds)
        return min(
            max(_BLOCK_SECONDS / step_seconds, unbroken), (_BLOCK_BYTES_ON_GPU if on_gpu else _BLOCK_BYTES) / step_bytes
        )

    def read_end(self, step: int, longest: int) -> int:
        """Returns the step at which a prefetch ends: the end of a round if possible, since a block ends there too."""
        end = step + longest
        last_round = end - end % (self.round_every or 1)
        return min(self.last_step, last_round if last_round > step else end)

    def block_end(self, step: int, longest: int) -> int:
        intervals = (self.round_every, self.validate_every, self.snapshot_every)
        return min(self.last_step, step + longest, *(_next_multiple(step, every) for every in intervals if every))

    def ends_round(self, step: int) -> bool:
        """Returns whether an averaging round ends at this step.

        Only here do all workers hold the same weights, so validation, snapshots and stops wait for it.
        """
        return step % (self.round_every or 1) == 0 or step == self.last_step

    def _due(self, step: int, every: int | None) -> bool:
        round_start = step - 1 - (step - 1) % (self.round_every or 1)
        return every is not None and (step == self.last_step or _next_multiple(round_start, every) <= step)

    def validation_due(self, step: int) -> bool:
        return self._due(step, self.validate_every)

    def is_regular_validation(self, step: int) -> bool:
        """Returns whether validation is due on schedule, and not only because the run ends here."""
        return step % (self.round_every or 1) == 0 and replace(self, last_step=-1).validation_due(step)

    def snapshot_due(self, step: int) -> bool:
        return self._due(step, self.snapshot_every)
