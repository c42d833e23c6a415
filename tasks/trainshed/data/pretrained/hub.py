"""Downloads a model's files from the Hugging Face hub."""

from collections.abc import Sequence
from pathlib import Path

from trainshed.config.pretrained import HUB
from trainshed.errors import InputError, TrainshedError

_REFUSALS = (401, 403, 404)


def download(source: str, names: Sequence[str], folder: Path, cache: Path | None) -> None:
    """Links those of the named files that `hf://NAME[@REVISION]` has into `folder`.

    Without a `cache`, the user's own is used.
    """
    from huggingface_hub import errors, hf_hub_download

    repository, _, revision = source.removeprefix(HUB).partition("@")
    for name in names:
        try:
            file = hf_hub_download(repository, name, revision=revision or None, cache_dir=cache)
        except (errors.HFValidationError, OSError) as error:
            # A mirror's 404 does not say what is missing.
            is_unknown = isinstance(error, errors.RepositoryNotFoundError | errors.RevisionNotFoundError)
            if _status(error) == 404 and not is_unknown:
                continue
            raise _explained(source, error) from None
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to(Path(file).resolve())


def _status(error: Exception) -> int | None:
    answer = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    return getattr(answer, "status_code", None)


def _explained(source: str, error: Exception) -> TrainshedError:
    if isinstance(error, ValueError) or _status(error) in _REFUSALS:
        return InputError(
            f"The hub has no model {source} that this machine may read. Correct the name or, for a private or gated "
            "model, set HF_TOKEN."
        )
    return TrainshedError(
        f"{source} cannot be fetched ({' '.join(str(error.__cause__ or error).split())[:200]}). "
        "Try again, or download the model into a folder and name that."
    )
