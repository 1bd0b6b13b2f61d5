import pytest
from hypothesis import given
from hypothesis import strategies as st

from sumwise import structures
from sumwise.structures import RegionGraph, from_partitions


def scopes(graph):
    found = [frozenset(leaf) for leaf in graph.leaves]
    for partitions in graph.inner:
        (scope,) = {found[left] | found[right] for left, right in partitions}
        assert all(found[left].isdisjoint(found[right]) for left, right in partitions)
        found.append(scope)
    return found


@given(
    st.integers(1, 9),
    st.integers(1, 9),
    st.sampled_from([(), (3,)]),
    st.sets(st.integers(1, 5), min_size=1),
)
def test_image_structures_cover_any_size_and_share_regions(height, width, channels, steps):
    shape = (height, width, *channels)
    tree = structures.quad_tree(shape)
    assert tree.partitions == height * width - 1
    for graph in (
        tree,
        structures.quad_graph(shape),
        structures.poon_domingos(shape, sorted(steps)),
    ):
        found = scopes(graph)
        assert found[-1] == set(range(graph.variables))
        assert len(set(found)) == len(found)


def test_where_the_cuts_stop_the_leaf_is_a_rectangle():
    graph = structures.poon_domingos((3, 3), steps=2)
    assert sorted(graph.leaves) == [(0, 1, 3, 4), (2, 5), (6, 7), (8,)]


def test_random_trees_differ_and_repeat():
    graph = structures.random_trees(16, repeats=3, depth=2)
    assert (len(graph.inner[-1]), len(set(graph.leaves))) == (3, 12)
    assert graph == structures.random_trees(16, 3, 2) != structures.random_trees(16, 3, 2, seed=1)


def test_deep_structures_need_no_recursion():
    assert structures.chain(5000).partitions == 4999
    assert structures.poon_domingos((1, 1200), steps=range(1, 1200)).partitions == 1199


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: from_partitions(3, {(0, 1, 2): [[(0, 1), (1, 2)]]}),
            r"region \{0, 1, 2\} is not decomposable",
        ),
        (
            lambda: from_partitions(3, {(0, 1, 2): [[(0,), (1,)]]}),
            r"region \{0, 1, 2\} is not smooth",
        ),
        (lambda: from_partitions(3, {(0, 1): [[(0,), (1,)]]}), r"region \{0, 1\} is neither"),
        (lambda: RegionGraph(2, [[0], [0, 1]], [[(0, 1)]]), "region 2 is not decomposable"),
        (lambda: RegionGraph(3, [[0], [1], [2]], [[(0, 1), (0, 2)]]), "region 3 is not smooth"),
        (lambda: RegionGraph(3, [[0], [1]], [[(0, 1)]]), r"lacks variables \{2\}"),
        (lambda: RegionGraph(2, [[0], [1]], [[(0, 2)]]), "region 2 needs"),
        (lambda: RegionGraph(2, [[0], [5]], [[(0, 1)]]), "leaf region 1"),
        (lambda: RegionGraph(2, [[0], [1], [1]], [[(0, 1)]]), "region 2 is not part"),
        (lambda: structures.quad_tree((5,)), "an image is"),
        (lambda: structures.quad_tree((4000, 3000)), "the limit is"),
        (lambda: structures.poon_domingos((200, 200), steps=1), "more than"),
        (lambda: structures.quad_graph((1, 28, 28)), "channels first"),
        (lambda: structures.chain(0), "at least 1"),
    ],
)
def test_bad_graphs_are_refused_with_the_region_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
