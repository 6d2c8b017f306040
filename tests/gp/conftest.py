import pytest

import torchssa as ts


@pytest.fixture(scope="session")
def p53(data):
    return ts.gp.read_expression(data / "p53/p53_mas5_5genes.csv", where={"dose_gy": 5})


@pytest.fixture(scope="session")
def p53_fit(p53):
    return ts.gp.fit(p53, {"p21": {"D": 0.8, "S": 1}})
