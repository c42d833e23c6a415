"""ROUGE-L (Lin, 2004) between two texts."""

import re


def rouge_l(truth: str, text: str) -> float:
    """Returns the F1 of their longest common subsequence of words, without regard to case or punctuation."""
    wanted, found = (re.findall(r"[^\W_]+", each.lower()) for each in (truth, text))
    lengths = [0] * (len(found) + 1)
    for word in wanted:
        before = lengths.copy()
        for place, other in enumerate(found):
            lengths[place + 1] = before[place] + 1 if word == other else max(lengths[place], before[place + 1])
    return 2 * lengths[-1] / max(1, len(wanted) + len(found))
