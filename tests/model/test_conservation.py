import itertools

import numpy as np
import pytest
from scipy.linalg import null_space

import torchssa as ts


def test_hog1_has_the_papers_four_laws():
    assert [sorted(law) for law in ts.load_model("hog1").conservation_laws()] == [
        ["HOG1", "HOG1P", "HOG1P_GENE", "HOG1P_PTP2", "HOG1P_RSC", "HOG1P_RSC_GENE"],
        ["GENE", "HOG1P_GENE", "HOG1P_RSC_GENE"],
        ["HOG1P_RSC", "HOG1P_RSC_GENE", "RSC"],
        ["HOG1P_PTP2", "PTP2"],
    ]


def test_weights_are_exact_past_floating_point():
    model = ts.Model(reactions=[f"X{j} -> 999 X{j + 1} : 1" for j in range(9)])
    assert model.conservation_laws() == [{f"X{j}": 999 ** (9 - j) for j in range(10)}]


@pytest.mark.parametrize("seed", range(40))
def test_random_networks_against_a_search_of_every_subset(seed):
    rng, names = np.random.default_rng(seed), "ABCDEFG"
    changes = rng.choice([-2, -1, 0, 0, 0, 0, 1, 1], (rng.integers(1, 5), 7))
    sides = [
        [
            " + ".join(f"{max(sign * n, 0)} {s}" for n, s in zip(row, names, strict=True))
            for sign in (-1, 1)
        ]
        for row in changes
    ]
    model = ts.Model(
        reactions=[f"{a} -> {b} : 1" for a, b in sides], species=dict.fromkeys(names, 0)
    )
    expected = set()
    for size in range(1, 8):
        for subset in itertools.combinations(range(7), size):
            space = null_space(changes[:, subset])
            if space.shape[1] == 1 and (space * np.sign(space[0]) > 1e-9).all():
                expected.add("".join(names[j] for j in subset))
    laws = model.conservation_laws()
    assert sorted("".join(law) for law in laws) == sorted(expected)
    for law in laws:
        assert np.gcd.reduce(list(law.values())) == 1
        assert not (changes @ [law.get(name, 0) for name in names]).any()


def test_exponentially_many_laws_are_refused():
    lines = [f"A{j} + B{j} + C{j} -> A{j + 1} + B{j + 1} + C{j + 1} : 1" for j in range(30)]
    with pytest.raises(ts.ModelError, match="too many conservation laws"):
        ts.Model(reactions=lines).conservation_laws()
