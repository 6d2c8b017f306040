"""`load_model`: a TOML file, an SBML file, a result file's model, or a bundled example."""

import os
import tomllib
from collections.abc import Iterable
from importlib import resources
from pathlib import Path

from torchssa.formats.files import read_text
from torchssa.model import checks
from torchssa.model.errors import ModelError, unknown, within
from torchssa.model.model import Model

_EXAMPLES = resources.files("torchssa.examples")


def example_names() -> list[str]:
    names = (entry.name for entry in _EXAMPLES.iterdir())
    return sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml"))


def load_model(
    source: str | os.PathLike[str],
    *,
    system_size: float | None = None,
    boundary: str | Iterable[str] = (),
    combinatorial: bool = False,
) -> Model:
    """Read a model from a TOML or SBML file, from a saved result, or by an example's name.

    Args:
        system_size: SBML only: molecules in one unit of amount. Initial counts are then rounded.
        boundary: SBML only: species that reactions leave unchanged.
        combinatorial: SBML only: read a mass-action law `k*S*S` as `k*S*(S - 1)`.
    """
    path = Path(source).expanduser()
    fixed = [boundary] if isinstance(boundary, str) else list(boundary or ())
    if source in example_names():
        text = (_EXAMPLES / f"{source}.toml").read_text(encoding="utf-8")
    elif not path.suffix and not path.is_file():
        raise ModelError(f"no such file, and {unknown('example', str(source), example_names())}")
    elif path.suffix.lower() != ".nc":
        with within(str(source)):
            text = read_text(path, ModelError)
    else:
        text = ""

    with within(str(source)):
        if text.lstrip().startswith("<"):
            from torchssa.formats.sbml.reader import read_sbml

            return read_sbml(text, system_size, fixed, combinatorial)
        if system_size is not None or fixed or combinatorial:
            raise ModelError("system_size, boundary and combinatorial apply to SBML files only.")
        if path.suffix.lower() != ".nc":
            return _read_toml(text, path)
    from torchssa.formats.results import saved_model

    return saved_model(path)


def _read_toml(text: str, path: Path) -> Model:
    try:
        sections = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ModelError(f"it is neither SBML nor valid TOML: {error}.") from None
    for section, entries in sections.items():
        if isinstance(entries, dict) and isinstance(entries.get("reactions"), list):
            raise ModelError(f"'reactions' is inside [{section}]. Move it above the first [table].")
    with within("inputs"):
        inputs = checks.table(sections.get("inputs", {}))
    for name, entry in inputs.items():
        if isinstance(entry, dict) and "file" in entry:
            # Imported here, so that only a model that names a table needs pandas.
            from torchssa.formats.signals import with_points

            with within(f"input {name!r}"):
                inputs[name] = with_points(name, entry, path.parent)
    return Model(**{"name": path.stem} | sections)
