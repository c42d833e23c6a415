"""Tells when a script's checkpoint folder is whole, with no help from the script."""

import os
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

SETTLE_SECONDS = 1.0
# How long a save that has touched fewer files than the one before it is taken to be unfinished.
_SMALLER_SAVE_SECONDS = 10.0
_REWRITES_OF_A_FAST_SAVER = 3
_ANY_NAME = ""

_TEMPORARY = re.compile(r"([._]te?mp(state)?[0-9a-f_-]*|\.part|\.partial|\.orbax-checkpoint-tmp[^/]*)(/|$)")
_JOURNAL = re.compile(r"(^|/)events\.out\.tfevents\.|\.log$")
_TENSORFLOW_STATE = "checkpoint"
_TENSORFLOW_PART = re.compile(r"\.(index|data-\d{5}-of-\d{5})$")


class FileState(NamedTuple):
    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, path: Path) -> "FileState":
        status = path.lstat()
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


Listing = dict[str, FileState]


def listing_of(folder: Path) -> Listing:
    """Lists files and links by their relative paths."""
    listing = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            with suppress(OSError):
                if path.is_symlink() or path.is_file():
                    listing[path.relative_to(folder).as_posix()] = FileState.of(path)
    return listing


def is_temporary(name: str) -> bool:
    return _TEMPORARY.search(name) is not None


def is_journal(name: str) -> bool:
    """Returns whether a file is a log. Logs grow all the time and say nothing of a checkpoint, so go as they are."""
    return _JOURNAL.search(name) is not None


def checkpoint_part(listing: Listing) -> Listing:
    return {name: state for name, state in listing.items() if not is_journal(name) and not is_temporary(name)}


def is_committed_by_tensorflow(listing: Listing) -> bool:
    """Returns whether the folder holds only TensorFlow's files, and `checkpoint`, which it writes last, is newest."""
    commits = [state.modified for name, state in listing.items() if Path(name).name == _TENSORFLOW_STATE]
    parts = [state.modified for name, state in listing.items() if _TENSORFLOW_PART.search(name)]
    only_those = len(commits) + len(parts) == len(listing)
    return bool(commits and parts) and only_those and max(commits) >= max(parts)


class FolderWatch:
    """Follows a folder's checkpoint part from one look to the next. It reads no clock: callers pass `now`."""

    def __init__(self, restored: Listing, now: float) -> None:
        self._copied = self._seen = restored
        self._files_in_last_save = 0
        self._changed_at = self._news_at = now
        self._longest_pause = 0.0
        self._rewrites: Counter[str] = Counter()
        self._busy = False

    def news_in(self, listing: Listing) -> list[str]:
        """Lists the files changed since the last copy. Removed ones do not count: a script may clear, then save."""
        return [name for name, state in listing.items() if self._copied.get(name) != state]

    def note(self, listing: Listing, busy: bool, now: float) -> None:
        """Records the folder's listing. It is `busy` while a file is open for writing or a temporary one changes."""
        if listing != self._seen or busy or self._busy:
            if self.news_in(self._seen):
                self._longest_pause = max(self._longest_pause, now - self._changed_at)
            else:
                self._news_at = now
            self._changed_at = now
        for name in listing.keys() & self._seen.keys():
            before, after = self._seen[name], listing[name]
            self._rewrites[name] += before != after and (before.inode != after.inode or before.size >= after.size)
        # Numbered checkpoints are rewritten too, if each new one pushes out one that has not been copied.
        pushed_out = {self._seen[name].inode for name in self.news_in(self._seen) if name not in listing}
        renamed = {state.inode for state in listing.values()}
        self._rewrites[_ANY_NAME] += bool(pushed_out - renamed)
        self._seen, self._busy = listing, busy

    def is_whole(self, now: float) -> bool:
        news = self.news_in(self._seen)
        if self._busy or not news:
            return False
        if is_committed_by_tensorflow(self._seen):
            return True
        if len(news) < self._files_in_last_save and now - self._news_at < _SMALLER_SAVE_SECONDS:
            return False
        # A script that saves more often than the folder could settle is caught in its pauses between two saves.
        saves_fast = max(self._rewrites.values(), default=0) >= _REWRITES_OF_A_FAST_SAVER
        return now - self._changed_at >= (
            min(SETTLE_SECONDS, self._longest_pause / 2) if saves_fast else SETTLE_SECONDS
        )

    def waiting_seconds(self, now: float) -> float:
        return now - self._news_at if self.news_in(self._seen) else 0.0

    def note_copy(self, listing: Listing) -> None:
        self._files_in_last_save, self._copied, self._longest_pause = len(self.news_in(listing)), listing, 0.0
        self._rewrites.clear()
