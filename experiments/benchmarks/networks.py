"""The networks that the cohort benchmark times: name -> (model, end time)."""

import torchssa as ts


def _network(name, reactions, **species):
    lines = [line.strip() for line in reactions.strip().splitlines()]
    return ts.Model(name=name, reactions=lines, species=species)


# Hog1 without its input, which not every peer can express: inactive Hog1 is recycled instead.
_HOG1 = ts.load_model("hog1")
HOG1_CLOSED = _HOG1.replace(
    name="hog1_closed",
    reactions=[*_HOG1.sections["reactions"], "HOG1 -> HOG1P : 0.01"],
    species={"HOG1P": 60, "HOG1": 0},
    inputs={},
    variability=[],
)

# Vilar et al. 2002.
OSCILLATOR = _network(
    "oscillator",
    """
    Da + A <-> Da1 : 1, 50
    Dr + A <-> Dr1 : 1, 100
    Da -> Da + Ma : 50
    Da1 -> Da1 + Ma : 500
    Dr -> Dr + Mr : 0.01
    Dr1 -> Dr1 + Mr : 50
    Ma -> Ma + A : 50
    Mr -> Mr + R : 5
    A + R -> C : 2
    C -> R : 1
    A -> : 1
    R -> : 0.2
    Ma -> : 10
    Mr -> : 0.5
    """,
    Da=1,
    Dr=1,
)

AUTOREGULATION = _network(
    "autoregulation",
    """
    G + D <-> GD : 1, 10
    G -> G + M : 0.01
    M -> M + P : 10
    2 P <-> D : 1, 1
    M -> : 0.1
    P -> : 0.01
    """,
    G=10,
)

# Two enzymes add and remove two phosphates, with synthesis and decay: 20 reactions.
PHOSPHORYLATION = _network(
    "phosphorylation",
    """
    S0 + K <-> S0K : 0.01, 1
    S0K -> S1 + K : 0.5
    S1 + K <-> S1K : 0.01, 1
    S1K -> S2 + K : 0.5
    S2 + F <-> S2F : 0.01, 1
    S2F -> S1 + F : 0.4
    S1 + F <-> S1F : 0.01, 1
    S1F -> S0 + F : 0.4
    <-> S0 : 2, 0.01
    S1 -> : 0.01
    S2 -> : 0.01
    S2 + T <-> S2T : 0.005, 0.2
    S2T -> S2T + Y : 0.5
    Y -> : 0.1
    """,
    S0=200,
    K=50,
    F=50,
    T=20,
)

EPIDEMIC = _network("epidemic", "S + I -> 2 I : 0.0001\nI -> R : 0.01", S=990, I=10)

NETWORKS = {
    model.name: (model, end)
    for model, end in [
        (EPIDEMIC, 250),
        (ts.load_model("lotka_volterra"), 10),
        (ts.load_model("telegraph"), 50),
        (ts.load_model("toggle_switch"), 50),
        (AUTOREGULATION, 100),
        (HOG1_CLOSED, 2000),
        (OSCILLATOR, 5),
        (PHOSPHORYLATION, 100),
    ]
}
