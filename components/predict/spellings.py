"""Know a category again when it has been made a number, a boolean or a time, or has lost its outer spaces."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from shardwise.components.ingest.looks import Look, Spelled
from shardwise.components.ingest.notation import Notation
from shardwise.components.ingest.times import parse_times
from shardwise.components.tables import NUMBER, as_text, matches, whole


@dataclass(frozen=True)
class Spellings:
    """A text column's known values that typing would change, as 02134 to 2134."""

    typed: pa.Array
    written: pa.Array
    """For each typed value, its spelling in training. Null where training has several."""

    @classmethod
    def of(cls, known: pa.Array) -> "Spellings":
        values = known.drop_null()
        numbers = values.filter(matches(values, f"^{NUMBER}$"))
        words = _words_for_booleans(values)
        truths = pc.if_else(matches(words, "^(?i:t|y)"), "true", "false")
        # Digits stay text, since a float would round a long id.
        digits = pc.replace_substring_regex(numbers, r"^\+?(-?)0*(\d+)$", r"\1\2")
        fractions = as_text(numbers.cast(pa.float64())).dictionary_decode()
        typed = pc.if_else(matches(digits, r"^-?\d+$"), digits, fractions)
        times = values.filter(Spelled.of(values, Notation()).looks == Look.TIMESTAMP)
        moments = as_text(parse_times(times)).dictionary_decode() if len(times) else times
        as_typed = pa.concat_arrays([typed, truths, moments])
        return cls(*_ways_back(as_typed, pa.concat_arrays([numbers, words, times])))

    def restore(self, text: pa.DictionaryArray) -> pa.DictionaryArray:
        """Spell each value as training did, where that leaves no doubt."""
        return _replaced(text, self.typed, self.written)

    def doubtful(self, text: pa.DictionaryArray, *, was_typed: bool) -> pa.Array:
        """Return the rows' values that may stand for another spelling, and that `restore` has not dealt with.

        Text is never restored, since 7 and 007 may be two codes.
        """
        is_ambiguous = self.written.is_null()
        suspects = self.typed.filter(is_ambiguous if was_typed else pc.invert(is_ambiguous))
        is_suspect = pc.is_in(text.dictionary, suspects)
        if not is_suspect.true_count:
            return suspects[:0]
        return text.filter(is_suspect.take(text.indices)).dictionary_decode()


@dataclass(frozen=True)
class Padding:
    """A text column's known values that have outer spaces, which Parquet keeps and a CSV loses."""

    trimmed: pa.Array
    padded: pa.Array

    @classmethod
    def of(cls, known: pa.Array) -> "Padding":
        """Values that differ only in their spaces are left out, since none of them can be chosen."""
        values = known.drop_null()
        trimmed, padded = _ways_back(pc.utf8_trim_whitespace(values), values)
        return cls(trimmed.filter(padded.is_valid()), padded.drop_null())

    def restore(self, text: pa.DictionaryArray) -> pa.DictionaryArray:
        return _replaced(text, self.trimmed, self.padded)


def _words_for_booleans(values: pa.Array) -> pa.Array:
    """Return true and false as they are spelled, or else another pair. A word without its opposite, as F, is none."""
    words = values.filter(matches(values, "^(?i:true|false)$"))
    if len(words):
        return words
    for pair in ("t|f", "yes|no", "y|n"):
        others = values.filter(matches(values, f"^(?i:{pair})$"))
        if len(pc.utf8_lower(others).unique()) == 2:
            return others
    return words


def _ways_back(changed: pa.Array, written: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return the changed values that hide another spelling, each with that spelling, or null if there are several."""
    pairs = pa.table({"changed": changed, "written": written})
    merged = pairs.group_by("changed").aggregate([("written", "max"), ("written", "count")])
    only = pc.if_else(pc.equal(merged["written_count"], 1), merged["written_max"], None)
    differs = pc.not_equal(merged["changed"], only).fill_null(True)
    return whole(merged["changed"].filter(differs)), whole(only.filter(differs))


def _replaced(text: pa.DictionaryArray, old: pa.Array, new: pa.Array) -> pa.DictionaryArray:
    values = pc.coalesce(new.take(pc.index_in(text.dictionary, old)), text.dictionary)
    return as_text(values.take(text.indices))
