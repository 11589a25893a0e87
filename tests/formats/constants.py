"""Lists the numbers in the code that lies between a file and its scores.

python -m tests.formats.constants > tests/formats/constants.json

A run does not store these numbers, so changing one would change the scores of every stored run.
Write the list again only if a number has moved, is new, or has become a setting.
"""

import ast
import json
from pathlib import Path

PACKAGE = Path(__file__).parents[2] / "htsnet_jax"
ON_THE_WAY = (
    *("video/clock.py", "video/repeats.py", "video/resample.py", "video/stabilise.py"),
    *("video/faults.py", "video/working_frames.py", "video/decode/f[or]*.py"),
    *("model/appearance/*.py", "model/motion/*.py", "model/encoder.py", "model/features.py"),
    *(
        "model/graphs.py",
        "model/head.py",
        "model/resnet.py",
        "model/patches/*.py",
        "video/colour.py",
    ),
)


def numbers_in(node):
    constants = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
    return [value for value in constants if type(value) in (int, float)]


def constants():
    """For each file, its named constants, and its other numbers apart from 0, 1 and 2."""
    found = {}
    for path in sorted(path for pattern in ON_THE_WAY for path in PACKAGE.glob(pattern)):
        file, unnamed = path.relative_to(PACKAGE).as_posix(), []
        for statement in ast.parse(path.read_text("utf-8")).body:
            numbers = numbers_in(statement)
            if isinstance(statement, ast.Assign) and numbers:
                found[f"{file} {ast.unparse(statement.targets[0])}"] = ast.unparse(statement.value)
            else:
                unnamed += [number for number in numbers if number not in (0, 1, 2)]
        if unnamed:
            found[f"{file} in its functions"] = " ".join(map(str, sorted(unnamed)))
    return found


if __name__ == "__main__":
    print(json.dumps(constants(), indent=2))
