"""The general rule of pairing: two names share a middle, and the rest follows a pattern.

``t007`` and ``man_seg007`` share the 7, and ``case_3_0000`` and ``case_3`` share ``case_3``. The
pattern is learnt from a few files, and must then hold for most of the others.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from livetrain._control import BadInput
from livetrain._io.names import LABEL_WORDS, Name, Words, without_roles

_SAMPLES = 8


class _Affixes(NamedTuple):
    """The words before and after the middle of a name."""

    before: Words
    after: Words

    @property
    def words(self) -> Words:
        return self.before + self.after

    def by_middle(self, names: Sequence[Name]) -> dict[tuple[Words, Words], Name]:
        """Return the names with these affixes. Those that a number alone tells apart are none."""
        start, rest, form = len(self.before), len(self.after), _form(self.words)
        found = defaultdict[tuple[Words, Words], list[tuple[Words, Name]]](list)
        for name in names:
            stop = len(name.words) - rest
            if stop > start and _form(own := name.words[:start] + name.words[stop:]) == form:
                found[name.place, name.words[start:stop]].append((own, name))
        return {k: v[0][1] for k, v in found.items() if len(v) == 1 and v[0][0] == self.words}


class NamePattern(NamedTuple):
    """How an image and its label file are named, apart from the middle that they share."""

    image: _Affixes
    label: _Affixes

    @property
    def names_labels(self) -> bool:
        return not LABEL_WORDS.isdisjoint(self.label.words)

    @property
    def changes_a_number(self) -> bool:
        """Whether it would take ``day1_a`` for ``day2_a``."""
        ends = zip(map(without_roles, self.image), map(without_roles, self.label), strict=True)
        return any(a != b and _form(a) == _form(b) for a, b in ends)

    @property
    def is_plain(self) -> bool:
        """Whether one pair is enough to believe it: no other sample could go by that name."""
        image, words = without_roles(self.image.words), ("", *self.label.words)
        # In manual1 the number belongs to the word.
        label = without_roles(
            b for a, b in pairwise(words) if not (b.isdigit() and a in LABEL_WORDS)
        )
        has_number = any(word.isdigit() for word in (*label, *(set(image) - {"0"})))
        return not has_number and not (image and label)


def match_by_pattern(
    images: Sequence[Name],
    labels: Sequence[Name],
    *,
    needs_label_word: bool,
    is_for_leftovers: bool,
    is_strict: bool,
) -> list[tuple[Name, Name]]:
    """Return the pairs of the pattern that explains the most files, if there is one."""
    options = []
    for pattern in dict.fromkeys(_candidates(images, labels)):
        if pattern.changes_a_number or (needs_label_word and not pattern.names_labels):
            continue
        if is_for_leftovers and not pattern.is_plain:
            continue
        owners, files = pattern.image.by_middle(images), pattern.label.by_middle(labels)
        pairs = [(image, files[key]) for key, image in owners.items() if key in files]
        is_common = len(pairs) > 1 and 2 * len(pairs) >= min(len(images), len(labels))
        if is_common or (pairs and pattern.is_plain):
            options.append(((pattern.names_labels, not pattern.image.words, len(pairs)), pairs))
    if not options:
        return []
    (best_rank, best), *others = sorted(options, key=lambda option: option[0], reverse=True)
    for rank, pairs in others if is_strict else ():
        if rank[:2] == best_rank[:2] and 2 * len(pairs) >= len(best):
            _check_no_rivals(best, pairs)
    return best


def _candidates(images: Sequence[Name], labels: Sequence[Name]) -> Iterator[NamePattern]:
    """Compare a few label files with the images whose names are most like theirs."""
    if not labels:
        return
    features = [(image, _features(image)) for image in images]
    step = max(1, len(labels) // _SAMPLES)
    for label in dict.fromkeys([*labels[:_SAMPLES], *labels[::step]]):
        own = _features(label)
        shared = {i: len(own & theirs) for i, theirs in features if i.place == label.place}
        most = max(shared.values(), default=0)
        for image in [image for image, count in shared.items() if count == most > 0][:_SAMPLES]:
            a, b, size = SequenceMatcher(None, image.words, label.words).find_longest_match()
            if without_roles(image.words[a : a + size]):
                yield NamePattern(
                    _Affixes(image.words[:a], image.words[a + size :]),
                    _Affixes(label.words[:b], label.words[b + size :]),
                )


def _features(name: Name) -> set[object]:
    return {*name.words, *pairwise(name.words)}


def _form(words: Words) -> Words:
    return tuple("#" if word.isdigit() else word for word in words)


def _check_no_rivals(best: list[tuple[Name, Name]], other: list[tuple[Name, Name]]) -> None:
    partners = dict(best) | {label: image for image, label in best}
    for pair in other:
        for name, rival in (pair, pair[::-1]):
            if partners.get(name, rival) is not rival:
                raise BadInput(
                    f"By its name, {name.path} fits both {partners[name].path} and {rival.path}. "
                    'Move one kind to another folder, or pick one by a pattern such as "*_a.tif".'
                )
