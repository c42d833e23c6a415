"""Downloads a model's files from the Hugging Face hub."""

from collections.abc import Sequence
from pathlib import Path

from trainshed.config.encoders import HUB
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
        except errors.RemoteEntryNotFoundError:
            continue
        except (errors.HFValidationError, OSError) as error:
            raise _explained(source, error) from None
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to(Path(file).resolve())


def _explained(source: str, error: Exception) -> TrainshedError:
    answers = (getattr(each, "response", None) for each in (error, error.__cause__))
    if isinstance(error, ValueError) or any(getattr(each, "status_code", None) in _REFUSALS for each in answers):
        return InputError(
            f"The hub has no model {source} that this machine may read. Correct the name or, for a private or gated "
            "model, set HF_TOKEN."
        )
    return TrainshedError(
        f"{source} cannot be fetched ({' '.join(str(error.__cause__ or error).split())[:200]}). "
        "Try again, or download the model into a folder and name that."
    )
