import io
import re
from datetime import date

import numpy as np
import pandas as pd
import pytest

import pomdp_inverse as pi
from pomdp_inverse.learning.records import read_records
from pomdp_inverse.learning.spec_file import read_spec

SPEC = """
format = 1
name = "clinic"
visits = { person = "id", time = "when" }
observation = { column = "size", blank = "small", codes = { 99 = [] }, bins = { small = 0, large = 10 } }
action = { column = "plan", codes = { W = "wait", 2 = "treat" } }
diagnosis = { column = "found" }
start = { model = "column", inputs = { risk = "risk" }, multiplier = 0.5, rest = { well = 1 } }

[process]
states = ["well", "ill"]
actions = ["wait", "treat"]
observations = ["small", "large"]
target = "ill"
intervention = "treat"
absorbing = "ill"
"""
CLEAN = """id,when,size,plan,found,risk
a,50,2.5,W,,0.1
a,51.1,,w,,0.1
a,53.9,12,2.0,,0.1
b,60,99,wait,61,0.2
b,61,30,Treat,61,0.2
"""


@pytest.fixture
def read(tmp_path):
    def read_text(text, spec=SPEC):
        (tmp_path / "spec.toml").write_text(spec)
        (tmp_path / "visits.csv").write_text(text, encoding="utf-8")
        return read_records(tmp_path / "visits.csv", read_spec(tmp_path / "spec.toml"))

    return read_text


def arrays(records):
    cohort = records.cohort
    return [
        part.tolist() for part in (cohort.observations, cohort.actions, cohort.labels, cohort.lengths, cohort.starts)
    ]


def findings(records):
    return {row.finding: row.rows for row in records.audit.itertuples() if row.rows}


def test_irregular_and_missed_visits_and_people_who_leave(read):
    records = read(CLEAN)
    cohort = records.cohort
    assert cohort.observations.tolist() == [[0, 0, -1, -1, 1], [-1, 1, -1, -1, -1]]
    assert cohort.actions.tolist() == [[0, 0, -1, -1, 1], [0, 1, -1, -1, -1]]
    assert (cohort.lengths.tolist(), cohort.known_to_be(1)[1, :2].tolist()) == ([5, 2], [0, 1])
    assert cohort.starts == pytest.approx(np.array([[0.95, 0.05], [0.9, 0.1]]))
    assert findings(records) == {"rows with no observation": 1}


def test_the_table_as_people_save_it_and_in_any_order(read):
    header, *rows = CLEAN.splitlines()
    messy = "\ufeffVisits\r\n\r\n" + "\r\n".join([header.upper(), *rows[::-1]]).replace(",", "; ").replace(".", ",")
    assert arrays(read(messy)) == arrays(read(CLEAN)) == arrays(read(CLEAN.replace("2.5", "\uff12\uff0e\uff15")))


def test_dates(read):
    dated = CLEAN.replace("a,50", "a,2010-03-01").replace("51.1", "2011-04-05").replace("53.9", "2014-01-30")
    dated = dated.replace("60", "2015-06-01").replace("61", "2016-06-01").replace(",,0.1", ",9999-12-31,0.1")
    assert arrays(read(dated)) == arrays(read(CLEAN))
    followed = read(dated, SPEC.replace('"found"', '"found", follow_up = 2016-03-01'))
    assert followed.cohort.lengths.tolist() == [7, 2]


DATES = ["2010-03-01", "2011-04-05", "2014-01-30", "2015-06-01", "2016-06-01"]


def with_dates(spelling, dates=DATES):
    text = CLEAN
    for number, iso in zip(["50", "51.1", "53.9", "60", "61"], dates, strict=True):
        text = re.sub(f",{number},", f',"{date.fromisoformat(iso).strftime(spelling)}",', text)
    return text


@pytest.mark.parametrize(
    "spelling",
    [
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%m/%d/%y",
        "%d/%m/%YT10:30",
        "10:30 %d/%m/%Y",
        "%m/%d/%Y 1:05 PM",
        "%Y%m%dT103000Z",
        "%Y%m%d 1030",
        "%d/%m/%Y 10h30",
        "%Y-%m-%d 9 AM UTC+1",
        "%Y-%m-%d 10:30:00.25+02:00",
        "%A, %dth of %B %Y",
        "%a %b %d 10:30:00 UTC %Y",
        "%a %d/%m/%Y",
        "%Y%m%d",
        "%d%b%Y:%H:%M:%S",
        "%Y/%m/%d",
        "%d%b%Y",
        "%b %d, %y",
        "%B %d, %Y",
        "%d %B %Y",
        "%m-%d-%Y %H:%M",
        "%Y-%m-%dT%H:%M:%SZ",
    ],
)
def test_a_date_in_any_usual_spelling(read, spelling):
    assert read(with_dates(spelling)).times.tobytes() == read(with_dates("%Y-%m-%d")).times.tobytes()


def with_keys(keys):
    return SPEC.replace('time = "when"', f'time = "when", {keys}')


@pytest.mark.parametrize("spelling", ["%y-%m-%d", "%y/%m/%d", "%d.%m.%y", "%d-%b-%y", "%y-%b-%d"])
def test_a_short_year_that_could_be_at_either_end_needs_the_format(read, spelling):
    text, first = with_dates(spelling), date(2010, 3, 1).strftime(spelling)
    for spec in (SPEC, with_keys("day_first = false")):
        with pytest.raises(pi.InputError, match=f"line 2, column when: '{first}' could have the year .*date_format"):
            read(text, spec)
    expected = read(with_dates("%F")).times.tobytes()
    assert read(text, with_keys(f'date_format = "{spelling}"')).times.tobytes() == expected
    if spelling.startswith("%d"):
        assert read(text, with_keys("day_first = true")).times.tobytes() == expected


def test_the_format_holds_for_every_date(read):
    spec, dates = with_keys('date_format = "%y%m%d"'), ["2001-01-01", *DATES[1:]]
    assert read(with_dates("%y%m%d", dates), spec).times.tobytes() == read(with_dates("%F", dates)).times.tobytes()
    for cell in ("10101", "2001-01-01"):
        with pytest.raises(pi.InputError, match=f"line 2, column when: '{cell}' is not a date in visits.date_format"):
            read(with_dates("%y%m%d", dates).replace("010101", cell), spec)


def test_visits_that_would_nearly_all_merge_need_a_step(read):
    text = with_dates("%y-%m-%d", ["2013-01-01", "2014-01-01", "2015-01-01", "2016-02-02", "2017-02-02"])
    with pytest.raises(pi.InputError, match=r"line \d, column when: at '1.-0.-0.' .* most would merge.*date_format"):
        read(text, with_keys("day_first = true"))
    assert read(text, with_keys("day_first = true, step = 0.00274")).cohort.lengths.tolist() == [3, 2]


def test_a_workbook_with_date_cells_and_dates_as_text(read, tmp_path):
    def read_workbook(as_text):
        table = pd.read_csv(io.StringIO(with_dates("%F")), parse_dates=["when", "found"]).astype({"when": object})
        table.loc[as_text, "when"] = table.loc[as_text, "when"].strftime("%d/%m/%Y")
        table.to_excel(tmp_path / "visits.xlsx", index=False)
        return read_records(tmp_path / "visits.xlsx", read_spec(tmp_path / "spec.toml"))

    expected = read(with_dates("%d/%m/%Y"), with_keys('date_format = "%d/%m/%Y"'))
    assert read_workbook(0).times.tobytes() == expected.times.tobytes()
    with pytest.raises(pi.InputError, match="row 4, column when: '30/01/2014' is text.* swapped"):
        read_workbook(2)


def test_a_data_frame_is_read_as_its_file(read):
    expected = read(with_dates("%F"))
    frame = pd.read_csv(io.StringIO(with_dates("%F")), parse_dates=["when", "found"]).convert_dtypes()
    for each in (frame, frame.set_index(["id", "when"]), frame.astype({"plan": "category"}).iloc[::-1]):
        found = read_records(each, expected.spec)
        assert (arrays(found), found.times.tobytes()) == (arrays(expected), expected.times.tobytes())
    with pytest.raises(pi.InputError, match="^the DataFrame, row 1, column risk: 'low' is not a number"):
        read_records(frame.assign(risk="low"), expected.spec)
    with pytest.raises(pi.InputError, match="DataFrame is empty"):
        read_records(frame[:0], expected.spec)


def with_ids(*ids):
    header, *rows = CLEAN.splitlines()
    return "\n".join([header, *(name + row[1:] for name, row in zip(ids, rows, strict=True))])


@pytest.mark.parametrize(("one", "other"), [("8", "9"), ("1.1", "1.10"), ("90071992547409930", "90071992547409931")])
def test_ids_that_differ_stay_apart(read, one, other):
    assert arrays(read(with_ids(one, one, one, other, other))) == arrays(read(CLEAN))


def test_a_whole_number_is_one_person_with_or_without_decimals(read):
    records = read(with_ids("7.0", "7", "7.0", "8", "8.0"))
    assert (arrays(records), records.people) == (arrays(read(CLEAN)), ["7", "8"])


@pytest.mark.parametrize(("one", "other"), [("P7", "p7"), ("007", "7")])
def test_the_spec_says_whether_alike_ids_are_one_person(read, one, other):
    mixed, apart = with_ids(one, other, one, "z", "z"), with_ids(one, one, one, other, other)
    with pytest.raises(pi.InputError, match=f"line 3, column id: '{other}' .* '{one}' on line 2. Set visits.alike_ids"):
        read(mixed)
    assert arrays(read(mixed, with_keys('alike_ids = "same person"'))) == arrays(read(CLEAN))
    assert arrays(read(apart, with_keys('alike_ids = "different people"'))) == arrays(read(CLEAN))


def test_codes_that_differ_only_in_case_keep_their_meanings(read):
    spec, text = SPEC.replace('2 = "treat"', 'w = "treat"'), CLEAN.replace("2.0", "w")
    assert read(text, spec).cohort.actions[0].tolist() == [0, 1, -1, -1, 1]
    with pytest.raises(pi.InputError, match="line 4, column plan: '2.00' could be '2' or '2.0'"):
        read(CLEAN.replace("2.0", "2.00"), SPEC.replace('2 = "treat"', '2 = "treat", "2.0" = "wait"'))


def test_a_mark_for_missing_can_be_a_code_or_be_skipped(read):
    coded = read(CLEAN.replace(",w,", ",NaN,"), SPEC.replace("W =", 'nan = "wait", W ='))
    assert arrays(coded) == arrays(read(CLEAN))
    spec = with_keys('skip = { plan = "NA" }')
    skipping = read(CLEAN + "a,52,1,NA,,0.1", spec)
    assert (arrays(skipping), skipping.warnings) == (arrays(read(CLEAN)), [])
    assert read(CLEAN, spec).warnings == ["visits.skip leaves out no row by plan. Check its values."]


def test_a_year_of_two_digits_lies_in_the_past(read):
    dates = ["1974-03-15", "1975-03-15", "1978-03-15", "1960-06-01", "1961-06-01"]
    assert read(with_dates("%d/%m/%y", dates)).times.tobytes() == read(with_dates("%F", dates)).times.tobytes()


def test_many_diagnoses_after_the_last_visit_need_a_follow_up(read):
    late = CLEAN.replace(",,0.1", ",56,0.1")
    with pytest.raises(pi.InputError, match="1 of the 2 diagnoses come after .* diagnosis.follow_up"):
        read(late)
    assert arrays(read(late, SPEC.replace('"found"', '"found", follow_up = "last visit"'))) == arrays(read(CLEAN))


def test_only_a_table_that_leaves_day_and_month_open_is_refused(read):
    open_dates = [iso.replace("01-30", "01-12") for iso in DATES]
    with pytest.raises(pi.InputError, match="line 2, column when: '01/03/2010' could have .* visits.day_first"):
        read(with_dates("%d/%m/%Y", open_dates))
    stated = SPEC.replace('time = "when"', 'time = "when", day_first = true')
    assert (
        read(with_dates("%d/%m/%Y", open_dates), stated).times.tobytes()
        == read(with_dates("%F", open_dates)).times.tobytes()
    )
    with pytest.raises(pi.InputError, match="'01/30/2014' is not a date with the day first"):
        read(with_dates("%m/%d/%Y"), stated)
    with pytest.raises(pi.InputError, match="has the day first, but .* the month"):
        read(with_dates("%d/%m/%Y").replace("05/04/2011", "04/25/2011"))
    for cell in ("41240", "2011-02-30", "5 April"):
        with pytest.raises(pi.InputError, match=f"line 3, column when: '{cell}' is not a date"):
            read(with_dates("%F").replace("2011-04-05", cell))


def test_a_baseline_visit_is_never_overwritten(read):
    records = read(CLEAN.replace("a,51.1,,w", "a,50.3,20,2"))
    assert records.cohort.observations[0, :2].tolist() == records.cohort.actions[0, :2].tolist() == [0, 1]


def test_with_rates_the_origin_and_the_end_of_follow_up_are_moments_too(read):
    spec = SPEC.replace('"found"', '"found", follow_up = 62').replace('"when"', '"when", origin = 50') + "rates = true"
    cohort = read(CLEAN.replace("b,61,30,Treat,61", "b,60.5,30,Treat,61"), spec).cohort
    assert cohort.gaps.tolist() == [[0, 1.1, 2.8, 8.1], [0, 10, 0.5, 0.5]]
    assert cohort.visited.tolist() == [[True, True, True, False], [False, True, True, False]]
    assert cohort.known_to_be(1).tolist() == [[0, 0, 0, 0], [0, 0, 0, 1]]


@pytest.mark.parametrize(
    ("row", "finding"),
    [
        ("a,50,2.5,W,,0.1", "duplicate rows"),
        ("b,62,30,2,61,0.2", "rows after diagnosis"),
        (",52,1,W,,0.1", "rows with no person or time"),
        ("a,,1,W,,0.1", "rows with no person or time"),
        ("a,51.3,,,,", "further visits within one epoch"),
    ],
)
def test_a_row_that_adds_nothing_is_counted_with_its_line(read, row, finding):
    records = read(CLEAN + row)
    assert (findings(records)[finding], arrays(records)) == (1, arrays(read(CLEAN)))
    assert records.audit.set_index("finding").loc[finding, "first lines"] == "7"
    assert records.cohort.visited.sum() + 1 == records.rows_read


def test_unknown_codes_and_disputed_rows_become_missing(read):
    records = read(CLEAN.replace("2.5,W", "huge,X") + "a,53.9,3,2,,0.1")
    assert sorted(findings(records).values()) == [1, 1, 1, 1]
    assert (records.cohort.observations[0].tolist(), records.cohort.actions[0].tolist()) == (
        [-1, 0, -1, -1, -1],
        [-1, 0, -1, -1, 1],
    )


def test_a_declared_code_is_never_a_blank(read):
    assert arrays(read(CLEAN.replace("W", "NA").replace(",w,", ",na,"), SPEC.replace("W =", "NA ="))) == arrays(
        read(CLEAN)
    )


def test_actions_from_real_intervals(read):
    spec = SPEC.replace(
        'column = "plan", codes = { W = "wait", 2 = "treat" }', 'source = "interval", bins = { treat = 0, wait = 2 }'
    )
    assert read(CLEAN, spec).cohort.actions.tolist() == [[1, 0, -1, -1, -1], [1, -1, -1, -1, -1]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("wait,61,0.2", "wait,61,1.2", r"visits\.csv, line 5: The risk must be a probability"),
        ("a,50,", "a,soon,", "line 2, column when: 'soon' is not a number"),
        ("a,50,", "a,-1e7,", "epochs are past the limit"),
        ("size,plan", "sizes,plan", "Did you mean 'sizes'"),
        ('target = "ill"', 'target = "il"', r"spec\.toml: process: .*Did you mean 'ill'"),
        ("multiplier = 0.5, ", "", "start: `multiplier` is missing"),
        ('column = "plan"', 'column = "id"', "knows no code of the column id"),
        ("a,51.1,,w,,0.1", "a,50,2.5,W,,0.9", "lines 2 and 3: one first visit has rows with different inputs"),
        ("wait,61,", "wait,2020-01-01,", "column found .'2020-01-01' on line 5. is in dates, but the column when"),
        ('column = "plan", codes = { W', 'source = "observation", codes = { Small', "Did you mean 'small'"),
        (
            'diagnosis = { column = "found" }',
            'state = { column = "found", codes = { 61 = "ill" } }',
            "put everyone there",
        ),
        ('model = "column"', 'model = "gail"', "Unknown input 'risk'"),
        ("b,60", "1.23457E+15,60", "line 5, column id: .* has lost its last digits"),
        ('"when"', '"when", sheet = "2020"', "is not a workbook"),
        ('"when"', '"when", day_first = true', "visits.day_first is for dates, but the column when .* is in numbers"),
        ('"when"', '"when", date_format = "%d/%M/%Y"', "must give the year .* and the month"),
        ('"when"', '"when", date_format = "DD/MM/YYYY"', "must give the year .* and the month"),
        ('"when"', '"when", date_format = "%Y%m%m"', "must give the year .* and the month"),
        ('"when"', '"when", date_format = "%Y-%m", day_first = true', "either visits.date_format or"),
        ("large = 10", "large = 0", "observation.bins: give each name a lowest value of its own"),
        ("large = 10", "large = nan", "observation.bins: give each name a lowest value of its own"),
        ('column = "plan"', 'source = "interval", bins = { wait = 0 }', "action.codes has no meaning"),
        (
            'column = "plan", codes = { W = "wait", 2 =',
            'source = "observation", blank = "wait", codes = { small = "wait", large =',
            "action.blank has no meaning",
        ),
        ('absorbing = "ill"', 'absorbing = "ill"\nmoves = { ill = "well" }', "ill is absorbing, so it leads nowhere"),
    ],
)
def test_bad_records_and_specs(read, old, new, message):
    with pytest.raises(pi.InputError, match=message):
        read(CLEAN.replace(old, new), SPEC.replace(old, new))
