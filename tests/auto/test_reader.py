"""`TableReader` and `RelevanceScaler`, the two transformers of the automatic pipelines."""

import datetime
import decimal
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from helpers.tables import orders
from sklearn.utils.estimator_checks import check_estimator

from widemargin import RelevanceScaler, TableReader, kernel_matrix
from widemargin._auto import relevance

FRAME = orders()[0]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("transformer", [TableReader(), RelevanceScaler(n_rounds=1)], ids=repr)
def test_estimator_checks(transformer):
    check_estimator(transformer)


def test_kinds_and_names():
    reader = TableReader().fit(FRAME)
    assert dict(zip(FRAME, reader.kinds_, strict=True)) == {
        **dict.fromkeys(["price", "offer", "weight"], "number"),
        **dict.fromkeys(["shop", "size"], "category"),
        **dict.fromkeys(["order_id", "token"], "identifier"),
        **{"sold": "date", "currency": "constant"},
    }
    read = pd.DataFrame(reader.transform(FRAME), columns=reader.get_feature_names_out())
    for ours, theirs in {"month": "month", "day": "day", "weekday": "day_of_week"}.items():
        np.testing.assert_array_equal(read[f"sold_{ours}"], getattr(FRAME["sold"].dt, theirs))
    assert "sold_hour" not in read
    with pytest.raises(ValueError, match="9 columns seen in fit; got 1"):
        reader.get_feature_names_out(["price"])
    np.testing.assert_array_equal(read["price"], FRAME["price"])


def test_whole_numbers_that_never_repeat_are_kept_unless_named_as_identifiers():
    frame = pd.DataFrame(dict.fromkeys(["year", "paid", "userId", "Unnamed: 0"], range(50)))
    assert TableReader().fit(frame).kinds_ == ("number", "number", "identifier", "identifier")


def test_every_library_and_type_reads_alike():
    noon = datetime.datetime(2024, 2, 29, 12)
    plain = {
        "number": [1.5, None, 3.0],
        "count": [1, None, 3],
        "flag": [True, None, False],
        "word": ["b", None, "a"],
        "when": [noon, None, datetime.datetime(1960, 1, 1)],
        "wait": [datetime.timedelta(minutes=1), None, datetime.timedelta(0)],
    }
    nan = np.nan
    expected = [
        [1.5, 1, 1, 1, 19782.5, 2, 29, 3, 12, 60],
        [nan, nan, nan, -1, nan, nan, nan, nan, nan, nan],
        [3, 3, 0, 0, -3653, 1, 1, 4, 0, 0],
    ]
    pandas, polars = pd.DataFrame(plain), pl.DataFrame(plain)
    text = {"number": ["1.5", "?", "3"], "when": ["2024-02-29T12:00:00Z", "", "1960-01-01"]}
    for table in (
        pandas,
        pandas.convert_dtypes(),
        pandas.astype(object),
        pandas.astype({"word": "category"}),
        pandas.assign(when=pandas["when"].dt.tz_localize("UTC"), **{"number": text["number"]}),
        pandas.assign(when=text["when"], count=[decimal.Decimal(1), pd.NA, 3]),
        polars,
        polars.cast({"word": pl.Categorical}),
        polars.with_columns(pl.col("when").dt.replace_time_zone("Asia/Tokyo")),
        list(zip(*plain.values(), strict=True)),
    ):
        np.testing.assert_array_equal(TableReader().fit_transform(table), expected)
        np.testing.assert_array_equal(TableReader().fit(pandas).transform(table), expected)


def test_categories_keep_their_codes_whatever_type_they_come_in():
    reader = TableReader().fit(pd.DataFrame({"a": pd.Categorical([7, 8]), "zip": ["01", "02"]}))
    later = pd.DataFrame({"a": [8.0, np.nan, 9.0], "zip": ["02", None, "A"]})
    assert reader.transform(later).tolist() == [[1, 1], [-1, -1], [-2, -2]]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FRAME.drop(columns="shop"), r"lacks the columns \['shop'\]"),
        (FRAME.assign(price="cheap"), "'price' held numbers in fit, but now has 'cheap'"),
        (FRAME.assign(price=FRAME["sold"]), "'price' held numbers in fit, but now has dates"),
        (FRAME.assign(sold="soon"), "'sold' held dates in fit, but now has 'soon'"),
        (FRAME.assign(weight=-np.inf), "'weight' of X has a value of size inf"),
        (FRAME.assign(weight=1j), "'weight' holds complex"),
        (FRAME.rename(columns={"size": "shop"}), "several columns named 'shop'"),
        (np.ones((2, 3)), "X has 3 features, but TableReader is expecting 9"),
    ],
)
def test_errors_name_the_column(table, message):
    with pytest.raises(ValueError, match=message):
        TableReader().fit(FRAME).transform(table)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FRAME[["currency", "token"]], "'currency': 'constant', 'token': 'identifier'"),
        (sp.csr_array([[1, 0, np.nan]]), "Column 2 of X has NaN"),
        (np.array([[np.nan, 1e200]]), "Column 1 of X has a value of size 1e"),
        (pd.DataFrame({10: [1, 2], 20: [1, np.inf]}), "Column '20' of X"),
        (["a text", "another"], "TfidfVectorizer"),
    ],
)
def test_tables_that_cannot_be_read(table, message):
    with pytest.raises(ValueError, match=message):
        TableReader().fit(table)


def test_slopes_are_the_laplacian_machines_derivatives():
    random = np.random.default_rng(0)
    vectors, probes, coef = (
        random.normal(size=(30, 3)),
        random.normal(size=(9, 3)),
        random.normal(size=30),
    )

    def terms(points):
        return kernel_matrix(points, vectors, kernel="laplacian", gamma=1.0) * coef

    slopes = [(terms(probes + h) - terms(probes - h)).sum(axis=1) / 2e-6 for h in 1e-6 * np.eye(3)]
    found = relevance._mean_squared_slopes(terms(probes), 1e9 * vectors.T, 1e9 * probes.T)
    np.testing.assert_allclose(found, np.mean(np.square(slopes), axis=1), rtol=1e-5)


@pytest.mark.parametrize("n_classes", [0, 2, 12])
def test_weight_goes_to_the_features_that_matter(n_classes):
    X = np.random.default_rng(0).uniform(-1, 1, (600, 10))
    X[:, 9] = 5
    y = X[:, 2] * X[:, 7]
    y = y.argsort().argsort() * n_classes // len(y) if n_classes else y
    weights = RelevanceScaler(regression=not n_classes, random_state=0).fit(X, y).weights_
    assert weights[[2, 7]].min() > 2 * np.delete(weights, [2, 7]).max()
    assert weights.sum() == pytest.approx(9, rel=0.1)


AMOUNTS = np.random.default_rng(0).lognormal(7, 1, 60)
TIMES = pd.date_range("2020-12-01 21:02", periods=60, freq="1751min")


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ([f"${each:,.2f}" for each in AMOUNTS], "left out: '\\$"),
        ([f"{each:.2f}".replace(".", ",") for each in AMOUNTS], "left out: '\\d+,"),
        ([*map(str, AMOUNTS), "unknown"], "left out: 'unknown'"),
        ([*(f"{each:e}" for each in AMOUNTS), "error"], "left out: 'error'"),
        ([*TIMES.strftime("%Y-%m-%dT%H:%M:%SZ"), "unknown"], "left out: 'unknown'"),
        ([*map(str, range(100, 160)), "00"], "left out: '00'"),
        *(([form.format(each) for each in AMOUNTS], "left out") for form in ("{:.0f}kg", "R$ {}")),
        *((TIMES.strftime(form), "left out") for form in ("%b %d, %Y %H:%M", "%d %B %Y")),
        ([f"{day}/03/2021" for day in range(1, 31)] * 2, "read as 30 categories: '1/03/2021'"),
        ([f"it is the best of all {each} that I have seen" for each in AMOUNTS], "free text"),
    ],
)
def test_text_that_was_not_meant_as_categories_is_named(texts, cause):
    with pytest.warns(UserWarning, match=f"Column 'x' is .*{cause}"):
        TableReader().fit(pd.DataFrame({"x": texts, "other": np.arange(len(texts)) / 2}))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("marker", ["-", "None", "#N/A", " ", "?"])
def test_text_that_marks_a_missing_number(marker):
    codes = [f"{each:05d}" for each in range(len(AMOUNTS) + 1)]
    frame = pd.DataFrame({"x": [*map(str, AMOUNTS), marker], "postcode": codes})
    np.testing.assert_array_equal(TableReader().fit_transform(frame)[:, 0], [*AMOUNTS, np.nan])


def test_a_category_does_not_depend_on_how_it_was_typed():
    reader = TableReader().fit(pd.DataFrame({"a": ["NA", "US", None], "b": ["True", "False", "?"]}))
    found = reader.transform(pd.DataFrame({"a": [" NA", "US ", ""], "b": [True, False, True]}))
    np.testing.assert_array_equal(found, [[0, 1], [1, 0], [-1, 1]])


@pytest.mark.parametrize("names", [[0, 1], pd.MultiIndex.from_tuples([("a", "x"), ("a", "y")])])
def test_columns_are_found_by_names_that_are_not_text(names):
    frame = pd.DataFrame([[1.0, 2], [3, 4]], columns=names)
    np.testing.assert_array_equal(TableReader().fit(frame).transform(frame.iloc[:, ::-1]), frame)


def through_csv(frame):
    return pd.read_csv(io.StringIO(frame.to_csv(index=False)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "levels",
    [["01234", "02115", "AB123"], ["1.10", "2.0", "beta"], [f"0{2**60}", f"0{2**60 + 1}", "x"]],
)
def test_a_category_does_not_depend_on_the_rest_of_its_batch(levels):
    frame = pd.DataFrame({"code": levels})
    reader = TableReader().fit(through_csv(frame))
    assert reader.transform(through_csv(frame[:2])).tolist() == [[0], [1]]


@pytest.mark.parametrize(
    ("fitted", "later"),
    [
        ([1, 2], ["1.0", "2.0", "other"]),
        (["1.0", "2.0"], [1, 2, 3]),
        (["1.0", "2.0"], ["1", "2", "other"]),
        (["1", "1.0"], ["1", "1.0", "1.00"]),
        (["1.1", "1.2"], ["1.1", "1.2", "1.10"]),
        (["1", "2", "98e7654"], [1, 2, np.inf]),
        (np.float32([0.1, 0.2]), [0.1, 0.2, 0.1 + 1e-12]),
        ([0.1, 0.2], np.float32([0.1, 0.2, 0.3])),
        (["NA", "nan"], ["NA", "nan", "null"]),
    ],
)
def test_a_number_finds_the_category_that_spells_it(fitted, later):
    reader = TableReader().fit(pd.DataFrame({"a": pd.Categorical(fitted)}))
    assert reader.transform(pd.DataFrame({"a": later})).tolist() == [[0], [1], [-2]]


def test_a_number_that_several_categories_spell_is_named():
    reader = TableReader().fit(pd.DataFrame({"a": ["01", "1", "x"]}))
    with pytest.warns(UserWarning, match=r"'a' has the number 1, .* \['01', '1'\]"):
        reader.transform(pd.DataFrame({"a": [1]}))


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Int128])
def test_a_null_leaves_the_other_rows_of_polars_alone(dtype):
    codes = [2**60, 2**60 + 1]
    reader = TableReader().fit(pd.DataFrame({"a": pd.Categorical(codes), "b": [1, 2]}))
    later = pl.DataFrame({"a": [*codes, None], "b": [3, None, 4]}).cast(dtype)
    np.testing.assert_array_equal(reader.transform(later), [[0, 3], [1, np.nan], [-1, 4]])


def test_digits_with_underscores_are_codes():
    assert TableReader().fit([["1_12"], ["11_2"], ["2_1"]]).levels_ == (("11_2", "1_12", "2_1"),)


@pytest.mark.parametrize(
    "form",
    ["%F %T+00", "%FT%T+00", "%FT%T.000000000-05:30", "%Y%m%dT%H%M%SZ", "%FT%T", " %F %H:%M "],
)
def test_every_form_of_iso_8601_reads_alike(form):
    form = form.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S")
    texts = pd.DataFrame({"when": TIMES.strftime(form)})
    expected = TableReader().fit_transform(pd.DataFrame({"when": TIMES}))
    np.testing.assert_array_equal(TableReader().fit_transform(texts), expected)


@pytest.mark.parametrize(
    ("texts", "kind"),
    [
        (["2020-01-01Z", "2020-01-02+01:00", "2020-02", "0000-01-01"], "date"),
        (["2020-01-01 10-12", "2020-01-01 10-14"], "category"),
        (["2020-01-01-05", "2020-01-01-06"], "category"),
        (["2020-01-1234", "2020-02-1235"], "category"),
        (["2020-01-05-1234", "2020-01-06-1235"], "category"),
        (["2020-01-05 1030", "2020-01-06 1031"], "category"),
        (["true", "FALSE"], "category"),
    ],
)
def test_text_that_is_nearly_of_another_kind(texts, kind):
    assert TableReader().fit(pd.DataFrame({"x": texts})).kinds_ == (kind,)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "form",
    ["Golf 1.{} TDI", "E11.{}", "v1.{}", "{}a", "SKU {} 2000", "{}C", "{} High Street", "10{}AB"],
)
def test_names_with_digits_are_categories_without_a_warning(form):
    frame = pd.DataFrame({"x": [form.format(i % 30) for i in range(90)]})
    assert TableReader().fit(frame).kinds_ == ("category",)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["user_{}", "A{:04d}", "{:x}-b3c1-a7", "person{}@example.org"])
def test_identifiers_are_left_out_without_a_warning(form):
    frame = pd.DataFrame({"x": [form.format(0xA000 + i) for i in range(60)], "y": AMOUNTS})
    assert TableReader().fit(frame).kinds_ == ("identifier", "number")


def test_a_later_table_may_type_its_columns_differently():
    waits = pd.to_timedelta([1, 2], unit="s")
    reader = TableReader().fit(pd.DataFrame({"wait": waits, "flag": [True, False]}))
    later = pd.DataFrame([[pd.NaT, "False", 0, 0]], columns=["wait", "flag", "extra", "extra"])
    np.testing.assert_array_equal(reader.transform(later), [[np.nan, 0]])


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%dT%H", "%Y-%m-%d %H", "%Y-%m-%dT%HZ", "%Y-%m-%dT%H%M", "%Y%m%dT%H%M"),
        *("%Y%m%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S,000", "%Y-%m-%d %H:%M +0100", "%Y-%m-%d %H:%M UTC"),
    ],
)
def test_times_as_logs_write_them(form):
    times = pd.DataFrame({"x": pd.date_range("2020-01-01", periods=50, freq="31h")})
    texts = pd.DataFrame({"x": times["x"].dt.strftime(form)})
    np.testing.assert_array_equal(*map(TableReader().fit_transform, (texts, times)))


@pytest.mark.parametrize(
    "form",
    [
        *("{}.5m", "${}.5M", "{}.5GB", "{}.5 miles", "Rs. {}.50", "{}.5m2", "{} months", "{}GB"),
        *("${}k", "-${}.5M", "{}g", "USD {}", "EUR{}.50", "{}km/h", "{} février 1910", "{}Jan2020"),
        *(
            "{} January 20",
            "January {}th, 2020",
            "Jan {}",
            "2020年1月{}日",
            "19{:02d}Q1",
            "2020-W{}",
        ),
    ],
)
def test_amounts_and_dates_in_local_formats_get_a_warning(form):
    frame = pd.DataFrame({"x": [form.format(i % 28) for i in range(90)]})
    with pytest.warns(UserWarning, match="Column 'x' is read as 28 categories"):
        TableReader().fit(frame)


def test_a_truth_value_among_numbers_is_named():
    frame = pd.DataFrame({"x": [*map(str, np.arange(40) / 7), "false"], "y": range(41)})
    with pytest.warns(UserWarning, match="'false' is not a plain number"):
        TableReader().fit(frame)


def test_a_column_may_be_named_like_a_method_of_an_arrow_table():
    frame = pd.DataFrame({"column_names": [1, 2], "from_pydict": [3, 4]})
    assert TableReader().fit(frame).kinds_ == ("number", "number")


def test_arrow_columns_and_tables_are_read_as_plain_ones():
    arrow = pytest.importorskip("pyarrow")
    frame = FRAME.assign(code=pd.Categorical(np.arange(len(FRAME)) % 3))
    table, reader = arrow.Table.from_pandas(frame), TableReader().fit(frame)
    for given in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert TableReader().fit(given).kinds_ == reader.kinds_
        np.testing.assert_array_equal(reader.transform(given), reader.transform(frame))
    indexed = arrow.Table.from_pandas(frame.set_index("price"))
    np.testing.assert_array_equal(reader.transform(indexed), reader.transform(frame))
    codes = TableReader().fit(pd.DataFrame({"x": pd.Categorical([2**53 + 1, 2**53 + 3])}))
    assert codes.transform(arrow.table({"x": [2**53 + 3, None]})).tolist() == [[1], [-1]]
    lists = arrow.table({"x": [[1], [2], None]}).to_pandas(types_mapper=pd.ArrowDtype)
    assert TableReader().fit(lists).levels_ == (("[1]", "[2]"),)
    reordered = table.select(table.column_names[::-1])
    np.testing.assert_array_equal(reader.transform(reordered), reader.transform(frame))


def test_categories_that_are_replaced_after_a_transform_take_effect():
    reader = TableReader().fit([["a"], ["b"]])
    reader.levels_ = (("b", "a"),)
    assert reader.transform([["a"]]).tolist() == [[1]]


def test_row_numbers_are_left_out_despite_gaps_or_a_trip_through_parquet():
    frame = pl.DataFrame(
        {"id": [None, *range(59)], "__index_level_0__": [*range(30)] * 2, "x": AMOUNTS}
    )
    reader = TableReader().fit(frame)
    assert reader.kinds_ == ("identifier", "identifier", "number")
    np.testing.assert_array_equal(reader.transform(frame.select("x"))[:, 0], AMOUNTS)


def test_one_date_with_gaps_is_kept_as_one_number_would_be():
    assert TableReader().fit([["2020-01-01"], [None]]).levels_ == (("time",),)


def test_a_day_is_one_category_in_any_type():
    days = ["2020-01-01", "2020-01-02"]
    reader = TableReader().fit(pd.DataFrame({"x": pd.Categorical(pd.to_datetime(days))}))
    midnights = [f"{day} 00:00:00" for day in days]
    for later in (days, midnights, pd.to_datetime(days), pd.to_datetime(days).date):
        assert reader.transform(pd.DataFrame({"x": later})).tolist() == [[0], [1]]


@pytest.mark.parametrize("unit", ["D", "s", "ns"])
def test_numpy_times_among_objects_do_not_depend_on_their_unit(unit):
    table = np.empty((2, 2), object)
    for row in range(2):
        table[row, 0] = np.timedelta64(row, "D").astype(f"m8[{unit}]")
        table[row, 1] = np.datetime64(row, "D").astype(f"M8[{unit}]")
    expected = [[0, 0, 1, 3], [86_400, 1, 2, 4]]
    np.testing.assert_array_equal(TableReader().fit_transform(table), expected)
    table[0] = "unknown"
    assert TableReader().fit(table).kinds_ == ("category", "category")
