from collections import Counter, defaultdict
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from pcmamba.datasets.splits import PUBLISHED, Member, SplitRules, assign_splits

GROWING = SplitRules(remembered=True)


def row(name, label, split=None, group="", content=None):
    return Member(name, content or name, label, split, group)


def rows_of(split=None, **counts):
    return [row(f"{split}{c}{n}", c, split) for c, count in counts.items() for n in range(count)]


def tally(rows, splits):
    return Counter((each.label, split) for each, split in zip(rows, splits))


def remembering(rows, splits):
    return [replace(r, earlier=split) for r, split in zip(rows, splits)] + rows[len(splits) :]


def test_classes_are_split_in_proportion_and_a_rare_one_stays_in_train():
    rows = rows_of(a=100, b=50, rare=3)
    counts = tally(rows, assign_splits(rows, GROWING, 0))
    assert [counts["a", split] for split in ("train", "val", "test")] == [72, 8, 20]
    assert [counts["b", split] for split in ("train", "val", "test")] == [36, 4, 10]
    assert counts["rare", "train"] == 3


def test_the_seed_decides_and_the_order_of_the_files_does_not():
    rows = rows_of(a=30, b=30)
    splits = assign_splits(rows, GROWING, 0)
    assert assign_splits(rows[::-1], GROWING, 0)[::-1] == splits
    assert assign_splits(rows, GROWING, 1) != splits


def test_a_large_set_gives_about_500_to_validation():
    rows = rows_of("train", a=6000, b=4000) + rows_of("test", a=5)
    counts = tally(rows, assign_splits(rows, PUBLISHED, 0))
    assert (counts["a", "val"], counts["b", "val"], counts["a", "test"]) == (300, 200, 5)


def test_validation_does_not_depend_on_test_labels():
    train = rows_of("train", a=40, b=25)
    first = assign_splits(train + rows_of("test", a=30, b=2), PUBLISHED, 0)
    second = assign_splits(train + rows_of("test", a=2, b=30), PUBLISHED, 0)
    assert first == second
    assert "val" in first


def test_a_few_large_statues_still_give_test_and_validation():
    rows = [row(f"{s}{c}{n}", c, group=s) for s in "ABC" for c in "ab" for n in range(10)]
    assert Counter(assign_splits(rows, GROWING, 0)) == {"train": 20, "val": 20, "test": 20}


def test_a_statue_found_to_span_two_splits_moves_to_train():
    rows = rows_of(a=50)
    before = assign_splits(rows, GROWING, 0)
    one, other = before.index("train"), before.index("test")
    for number in one, other:
        rows[number] = replace(rows[number], group="7")
    expected = [*before[:other], "train", *before[other + 1 :]]
    assert assign_splits(remembering(rows, before), GROWING, 0) == expected


def test_statues_that_are_named_later_still_give_a_split_by_statue():
    rows = rows_of(a=175, b=175)
    before = assign_splits(rows, GROWING, 0)
    named = [replace(each, group=str(number % 10)) for number, each in enumerate(rows)]
    after = assign_splits(remembering(named, before), GROWING, 0)
    assert Counter(after) == {"train": 245, "val": 35, "test": 70}
    assert len({(each.group, split) for each, split in zip(named, after)}) == 10
    assert assign_splits(remembering(named, after), GROWING, 1) == after


def test_published_splits_stand_even_where_they_share_a_copy():
    rows = [row("x", "a", "train", content="same"), row("y", "a", "test", content="same")]
    assert assign_splits(rows, PUBLISHED, 0) == ["train", "test"]
    assert assign_splits(rows, GROWING, 0) == ["train", "train"]


pieces = st.lists(
    st.tuples(st.sampled_from("abc"), st.sampled_from(["", "", *"PQRSTU"]), st.integers(0, 150)),
    min_size=1,
    max_size=80,
)


@given(pieces, st.integers(0, 9))
def test_statues_and_copies_stay_together_and_every_class_is_in_train(drawn, seed):
    rows = [row(str(n), c, group=g, content=f"#{h}") for n, (c, g, h) in enumerate(drawn)]
    splits = assign_splits(rows, GROWING, seed)
    seen = defaultdict(set)
    for each, split in zip(rows, splits):
        seen[each.hash].add(split)
        seen[each.group or each.hash].add(split)
    assert all(len(sides) == 1 for sides in seen.values())
    assert all(tally(rows, splits)[each.label, "train"] for each in rows)


@given(pieces, st.integers(0, 80))
def test_adding_pieces_moves_no_earlier_one(drawn, count):
    rows = [row(str(n), label, group=group) for n, (label, group, _) in enumerate(drawn)]
    before = assign_splits(rows[:count], GROWING, 0)
    by_group = {r.group: split for r, split in zip(rows, before) if r.group}
    earlier = before + [by_group.get(r.group) for r in rows[count:]]
    after = assign_splits(remembering(rows, earlier), GROWING, 1)
    assert after[:count] == before
