"""Each finding is raised where it should be, is quiet on its near neighbour, and gives advice that works."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from shardwise.flows.stages.outputs import ValidateOutput
from tests.support.project import advice_in, linear

ROWS = 4_000
HOURS = [datetime(2024, 1, 1) + timedelta(hours=hour) for hour in range(ROWS)]
DAYS = [datetime(2023, 1, 1) + timedelta(days=row % 300) for row in range(ROWS)]


def follow(project, table, code, to="validate", **sections):
    """Return the job that results from doing as the finding says."""
    finding = project.fit(table, to, **sections).finding(code)
    job = project.fit(table, to, overrides=advice_in(finding.message), **sections)
    assert job.codes == set()
    return job


@pytest.mark.parametrize("rate", [1.0, -0.5])
def test_counts_are_not_taken_for_classes_in_silence(project, rate):
    counts = linear(y=lambda rng, a, *_: np.minimum(rng.poisson(np.exp(rate + 0.5 * a)), 12 if rate > 0 else 5))
    assert follow(project, counts, "guessed_task").output(ValidateOutput).target.task == "regression"


def test_a_few_numbered_classes_raise_no_question(project):
    assert project.fit(linear(y=lambda rng, *_: rng.integers(0, 5, ROWS)), "validate").codes == set()


def test_the_commoner_class_is_not_made_the_positive_one_in_silence(project):
    frauds = linear(y=lambda _, a, b, noise: np.where(a + noise > 2, "fraud", "ok"))
    assert follow(project, frauds, "guessed_positive").output(ValidateOutput).target.classes == ("ok", "fraud")
    mostly_yes = linear(y=lambda _, a, b, noise: np.where(a + noise > 2, "no", "yes"))
    assert project.fit(mostly_yes, "validate").codes == set()


@pytest.mark.parametrize("spell", [lambda is_s: is_s.astype(int), lambda is_s: np.where(is_s, "refunded", "kept")])
def test_a_feature_that_gives_away_one_class_is_a_leak(project, spell):
    classes = np.random.default_rng(1).integers(0, 4, ROWS)
    job = project.fit(linear(y=np.array(list("pqrs"))[classes], refund=spell(classes == 3)), "validate")
    assert job.codes == {("leak", "refund")}
    assert "gives away the class 's'" in job.finding("leak").message


@pytest.mark.parametrize(("values", "expected"), [(25, set()), (400, {("ungrouped", "place")})])
def test_a_few_large_categories_are_no_entities(project, values, expected):
    places = np.random.default_rng(1).integers(0, values, ROWS)
    table = linear(
        place=np.char.add("n", places.astype(str)),
        y=lambda rng, a, b, noise: 2 * rng.normal(size=values)[places] + a + 0.5 * noise,
    )
    assert project.fit(table, "validate").codes == expected


@pytest.mark.parametrize("bands", [["1", "2-10", "11-100"], ["1", "2", "3", "4+"], ["1st", "2nd", "3rd"]])
def test_bands_are_not_taken_for_numbers(project, bands):
    shares = [0.6, *[0.4 / (len(bands) - 1)] * (len(bands) - 1)]
    assert project.fit(linear(size=lambda rng, *_: rng.choice(bands, ROWS, p=shares)), "validate").codes == set()


@pytest.mark.parametrize(
    "spell",
    [
        lambda value: f"${value:,.1f}",
        lambda value: f"{value:,.1f} €".translate(str.maketrans(",.", ".,")),
        lambda value: f"{value}%",
        lambda value: f"{value} kg",
        lambda value: f"{value}km/h",
    ],
)
def test_the_advice_for_numbers_with_units_gives_the_numbers(project, spell):
    amounts = [990.5 + row % 50 for row in range(ROWS)]
    job = follow(project, linear(order=[spell(amount) for amount in amounts]), "numeric_as_text")
    assert job.shards[0]["order"].to_pylist() == amounts


@pytest.mark.parametrize("forms", [("({})", "{}"), ("{}K", "{}K", "{}"), ("{}K", "{}K", "{}M"), ("${}", "{}€")])
def test_no_advice_is_given_that_would_drop_a_sign_or_a_scale(project, forms):
    job = project.fit(linear(sum=[forms[row % len(forms)].format(row % 50) for row in range(ROWS)]), "validate")
    assert advice_in(job.finding("numeric_as_text").message) == {}


@pytest.mark.parametrize("form", ["%d/%m/%y", "%m/%d/%y %H:%M", "%d.%m.%y", "%d-%b-%y", "%m/%d/%y %I:%M %p"])
@pytest.mark.parametrize("file", ["d.csv", "d.parquet"])
def test_the_advice_for_dates_with_short_years_gives_the_dates(project, form, file):
    project.write(file, table := linear(day=[f"{day:{form}}" for day in DAYS]))
    assert follow(project, table, "date_as_text", ingest={"files": file}).shards[0]["day"].to_pylist() == DAYS


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y"])
def test_the_advice_for_dates_among_words_makes_the_words_missing(project, form):
    days = [day if row % 5 else None for row, day in enumerate(DAYS)]
    job = follow(project, linear(day=[f"{day:{form}}" if day else "pending" for day in days]), "date_as_text")
    assert job.shards[0]["day"].to_pylist() == days


def test_the_advice_for_dates_shows_its_result_and_its_doubts(project):
    job = project.fit(linear(day=[f"23/03/{row % 28 + 1:02}" for row in range(ROWS)]), "validate")
    assert "from 2001-03-23 to 2028-03-23, but %y/%m/%d fits as well" in job.finding("date_as_text").message


def test_the_advice_for_times_with_named_zones_gives_utc(project):
    job = follow(project, linear(at=["2024-01-01 10:00:00 EST", "2024-01-01 10:00:00 PST"] * 2_000), "date_as_text")
    assert [time.hour for time in job.shards[0]["at"].unique().to_pylist()] == [15, 18]


def test_a_word_for_missing_is_not_made_a_class_in_silence(project):
    job = follow(project, linear(y=np.resize(["yes", "no", "NULL"], ROWS)), "label_spelling")
    assert job.output(ValidateOutput).target.classes == ("no", "yes")


@pytest.mark.parametrize("size", ["64MB", "1KB"])
@pytest.mark.parametrize(("above", "below", "line"), [("{total}", "", 2), ("", "{total}Mean,5.5,49.5\n", 102)])
def test_a_row_of_totals_is_found_wherever_it_stands(project, size, above, below, line):
    rows = "".join(f"shop {row % 3},{row % 10 + 1},{row}\n" for row in range(100))
    text = f"shop,units,y\n{above}{rows}{below}".format(total="Total,550,4950\n")
    assert (
        f"d.csv, line {line} holds the sum"
        in project.fit(text, "shard", shard={"size": size}).finding("total_row").message
    )


def test_version_numbers_are_no_dates(project):
    job = project.fit(linear(version=[f"{row % 3}.{row % 11}.12" for row in range(ROWS)]), "validate")
    assert job.codes == set()


def test_a_label_too_fine_for_its_size_is_noticed(project):
    job = follow(project, linear(y=lambda _, a, b, noise: -1e9 + 20 * (a + noise)), "label_precision")
    assert np.abs(job.shards[0]["y"].to_numpy()).max() < 1_000
    assert project.fit(linear(y=lambda _, a, b, noise: 1.7e9 + 1e6 * (a + noise)), "validate").codes == set()


def test_files_that_share_no_class_are_noticed_but_not_a_file_for_each(project):
    def codes(one, other):
        for name, classes in (("one.csv", one), ("other.csv", other)):
            project.write(name, linear(200, y=np.resize(classes, 200)))
        return project.inline("validate", ingest={"files": "o*.csv"}, columns={"label": "y"}).codes

    assert codes(["yes", "no"], ["ja", "nein"]) == {("label_spelling", "y")}
    assert codes(["yes"], ["no"]) == set()


def test_a_time_column_that_the_split_ignores_is_pointed_out(project):
    job = follow(project, linear(t=HOURS), "random_time_split", "split", columns={"label": "y", "time": "t"})
    assert job.exported.sort_by("t")["_split"].unique().to_pylist() == ["train", "valid", "test"]


@pytest.mark.parametrize("split", [{"method": "time"}, {"method": "given", "test": "t > '2024-06-01'"}])
def test_what_the_split_cuts_on_does_not_count_as_drift(project, split):
    derive = {"m": "month(t)", "late": "m > 5", "mixed": "a + 100 * month(t)"}
    columns = {"label": "y", "time": "t", "features": ["a", "b", "t", "m", "late"]}
    setup = {"split": split, "transform": {"derive": derive}, "columns": columns}
    assert project.fit(linear(t=HOURS), "split", **setup).codes == set()
    mixed = {"columns.features": ["t", "mixed"]}
    assert project.fit(linear(t=HOURS), "split", overrides=mixed, **setup).codes == {("drift", "mixed")}


@pytest.mark.parametrize(
    ("name", "values", "sections"),
    [
        ("part", ["train", "train", "train", "test"], {"test": "part = 'test'"}),
        ("part", ["train", "train", "valid", "test"], {"test": "part = 'test'"}),
        ("part", ["a", "a", "b", "c"], {"test": "part = 'c'", "valid": "part = 'b'"}),
        ("fold", [0, 1, 2, 3], {"test": "fold = 3"}),
    ],
)
def test_a_column_that_only_marks_the_split_is_no_feature(project, name, values, sections):
    job = project.fit(
        linear(**{name: np.resize(values, ROWS)}), split={"method": "given", **sections}, train={"rounds": 60}
    )
    assert (job.features, job.codes) == (["a", "b"], set())
    project.write("new.csv", "a,b\n1,1\n")
    assert project.predict(job.model, "new.csv")[0]["prediction"].to_pylist() == pytest.approx([3], abs=0.6)


@pytest.mark.parametrize("condition", ["a > 1", "flag AND a > 1"])
def test_a_measurement_that_the_split_reads_stays_a_feature(project, condition):
    job = project.fit(linear(flag=np.arange(ROWS) % 2 == 0), "validate", split={"method": "given", "test": condition})
    assert job.features == ["a", "b", "flag"]


@pytest.mark.parametrize(
    ("value", "is_found"),
    [
        ("pc.subtract(t['a'], pc.mean(t['a']))", True),
        ("pc.cumulative_sum(t['a'])", True),
        ("pa.array([None, *t['a'].to_pylist()[:-1]], pa.float64())", True),
        ("pc.rank(t['a'])", True),
        ("pc.add(t['a'], t['a'][1])", True),
        ("pc.exp(t['a'])", False),
        ("pa.array([str(a) if a > 2 else None for a in t['a'].to_pylist()])", False),
    ],
)
def test_a_hook_that_looks_at_other_rows_is_found_out(project, value, is_found):
    imports = "import pyarrow as pa, pyarrow.compute as pc"
    project.write("f.py", f"{imports}\ndef f(t):\n    return t.append_column('c', {value})\n")
    job = project.fit(linear(), "shard", transform={"python": "f.py:f"})
    assert [code for code, _ in job.codes] == ["hook_sees_other_rows"] * is_found


@pytest.mark.parametrize(
    ("label", "params", "cure"),
    [
        ("tier", {"is_unbalance": True}, {"objective": "multiclassova"}),
        ("left", {"objective": "cross_entropy", "scale_pos_weight": 3}, {"objective": "binary"}),
        ("amount", {"alpha": 0.9}, {"objective": "quantile"}),
        ("amount", {"subsample": 0.5}, {"bagging_freq": 1}),
        ("amount", {"drop_rate": 0.3}, {"boosting": "dart"}),
    ],
)
def test_a_parameter_that_lightgbm_ignores_is_pointed_out(project, label, params, cure):
    def fit(params):
        return project.inline(columns={"label": label, "features": "age"}, train={"rounds": 8, "params": params})

    [(name, value)] = cure.items()
    job, without = fit(params), fit({key: params[key] for key in params.keys() & {"objective"}})
    assert f"`{name}: {value}`" in job.finding("no_effect").message
    assert job.metrics == without.metrics
    assert ("no_effect", None) not in fit(params | cure).codes


@pytest.mark.parametrize(("constraints", "expected"), [([0, 0, 1], {("no_effect", "g")}), ([1, 0, 0], set())])
def test_a_monotone_constraint_on_a_category_is_pointed_out(project, constraints, expected):
    setup = {"columns": {"label": "y", "categorical": "g"}, "train": {"params": {"monotone_constraints": constraints}}}
    assert project.fit(linear(g=np.arange(ROWS) % 5), "validate", **setup).codes == expected


def test_the_sample_holds_only_the_start_of_a_long_text_and_still_tells_texts_apart(project):
    rng = np.random.default_rng(1)
    authors = rng.integers(0, 300, ROWS)
    texts = pa.array([rng.bytes(1_000).hex() for _ in range(300)])
    notes = pa.compute.binary_join_element_wise("x" * 50, texts, "").take(authors)
    job = project.fit(linear(note=notes, y=rng.normal(size=300)[authors] + rng.normal(0, 0.5, ROWS)), "validate")
    assert job.codes == {("ungrouped", "note")}
    assert sum(sample.size for sample in job.output(ValidateOutput).samples) < texts.nbytes / 2


def test_outer_spaces_that_a_typed_file_keeps_are_pointed_out(project):
    table = linear(store=np.resize(["A  ", "A", "B B"], ROWS))
    project.write("stores.parquet", table)
    assert project.fit(table, "validate").codes == set()
    job = follow(project, table, "padded_text", ingest={"files": "stores.parquet"})
    assert set(job.shards[0]["store"].to_pylist()) == {"A", "B B"}


def test_blanks_that_a_typed_file_keeps_are_pointed_out(project):
    table = linear(store=np.resize(["", "A ", "B", " "], ROWS))
    project.write("stores.parquet", table)
    job = follow(project, table, "padded_text", ingest={"files": "stores.parquet"})
    assert set(job.shards[0]["store"].to_pylist()) == {None, "A", "B"}


def test_the_largest_floats_raise_no_warning(project):
    largest = np.finfo(float).max
    table = linear(limit=np.resize([largest, largest, 5, -largest, -largest, 7, 0.5], 4_000))
    assert "limit" in project.fit(table).features
