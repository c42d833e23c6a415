"""Reads dates from text, in the graph."""

import tensorflow as tf

from trainshed.data.columns.datetime import CALENDAR, DAY
from trainshed.training.interfaces import Tensor

_TIME = r"(?:[T ]+(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?)? ?(?:Z|UTC|([-+])(\d\d):?(\d\d)?)?"
_ISO = rf"^(\d{{4}})[-/.](\d\d?)[-/.](\d\d?){_TIME}$"
_UNIX = r"\d{9,}(\.\d*)?"


def _days(year: Tensor, month: Tensor) -> Tensor:
    """From 1970 to the first of a month. Years are counted from March, so that a leap day comes last."""
    year, month = year + (month - 3) // 12, (month - 3) % 12
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - 719_468


def seconds_of(texts: Tensor, name: str, spelling: str | None) -> Tensor:
    """Returns Unix seconds, with NaN for an empty text. `spelling` is that of the training files, if they had one."""
    texts = tf.strings.strip(texts)
    # Nobody writes the month first between dots.
    gap = "[-/.]" if spelling else r"\."
    respelt = {
        r"^(\d{4})(\d\d)(\d\d)$": r"\1-\2-\3",
        r"^(\d{4}-\d\d)$": r"\1-01",
        rf"^(\d\d?){gap}(\d\d?){gap}(\d{{4}}),?": r"\3-\1-\2" if spelling == "month_first" else r"\3-\2-\1",
    }
    iso = texts
    for pattern, rewrite in respelt.items():
        iso = tf.strings.regex_replace(iso, pattern, rewrite)
    is_iso, is_unix = tf.strings.regex_full_match(iso, _ISO), tf.strings.regex_full_match(texts, _UNIX)
    listed = tf.strings.regex_replace(tf.where(is_iso, iso, "1970-01-01"), _ISO, r"\1 \2 \3 0\4 0\5 0\6 \71 0\8 0\9")
    numbers = tf.strings.to_number(tf.raw_ops.StringSplitV2(input=listed, sep=" ").values, tf.float64)
    year, month, day, hour, minute, second, sign, hours, minutes = tf.unstack(tf.reshape(numbers, (-1, 9)), axis=1)
    first = _days(year, month)
    exists = (month >= 1) & (month <= 12) & (day >= 1) & (first + day <= _days(year, month + 1))
    exists &= (hour < 24) & (minute < 60) & (second < 60)
    seconds = (first + day - 1) * DAY + (hour - sign * hours) * 3600 + (minute - sign * minutes) * 60 + second
    unix = tf.strings.to_number(tf.where(is_unix, texts, "nan"), tf.float64)
    for _ in range(3):
        unix = tf.where(unix > 1e11, unix / 1000, unix)
    unread = ~((is_iso & exists) | is_unix | (texts == ""))
    problem = [f"The column {name} holds no date. Write it as 2026-01-31T08:30:00Z.", tf.boolean_mask(texts, unread)]
    with tf.control_dependencies([tf.Assert(~tf.reduce_any(unread), problem)]):
        return tf.where(is_iso, seconds, unix)


def calendar_of(seconds: Tensor) -> dict[str, Tensor]:
    """Each counts from 1, and is 0 where the date is missing."""
    missing = tf.math.is_nan(seconds)
    whole = tf.cast(tf.floor(tf.where(missing, tf.zeros_like(seconds), seconds)), tf.int64)
    days = whole // DAY
    # The months since 1970, by a guess that is off by one at most.
    guess = days * 4800 // 146_097
    months = guess - 1 + sum(tf.cast(_days(tf.constant(1970, tf.int64), guess + n) <= days, tf.int64) for n in (1, 2))
    counted = {"month": months, "weekday": days + 3, "hour": whole // 3600}
    return {name: (1 + counted[name] % size) * tf.cast(~missing, tf.int64) for name, size in CALENDAR.items()}
