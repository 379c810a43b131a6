import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from shardwise.components.train.categories import slots_in

WORDS = st.text("abé", max_size=2)
UNKNOWN, MISSING = -1, -2


@given(st.lists(WORDS, unique=True), st.lists(WORDS, min_size=1), st.data())
def test_a_row_gets_its_values_slot_however_many_rows_and_values_there_are(known, dictionary, data):
    codes = data.draw(st.lists(st.none() | st.integers(0, len(dictionary) - 1)))
    text = pa.DictionaryArray.from_arrays(pa.array(codes, pa.int32()), dictionary)
    slots = {word: slot for slot, word in enumerate(known)} | {None: MISSING}
    found = slots_in(pa.array(known, pa.string()), text, unknown=UNKNOWN, missing=MISSING)
    assert found.tolist() == [slots.get(word, UNKNOWN) for word in text.to_pylist()]
