"""Fuzz a parser with atheris, which is installed apart. The targets are in tests/support/fuzzing.py.

It goes on after a fault, and saves one input for each place that raised.
"""

import argparse
import os
import re
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import atheris

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = ["obsdk", *(path.name for top in ("adapters", "plugins") for path in (ROOT / top).glob("obsdk_*"))]
# Changing bytes at random seldom makes a number that is too large, or a value of another type.
VALUES = [b"0", b"-1", b"2147483648", b"4611686018427387904", b"9" * 19, b"9" * 5000, b"1e308", b"1e999", b"0.5"]
VALUES += [b"null", b"NaN", b"true", b"[]", b"{}", b'""', b'"\\ud800"', b"[" * 1200 + b"]" * 1200, "²".encode()]
TOKEN = re.compile(rb'-?\d+(?:\.\d+)?|(?<=:)"[^"\\]{0,80}"|\[[^][]{0,80}\]')


def mutate(data: bytes, longest: int, seed: int) -> bytes:
    if seed % 3 or not (token := TOKEN.search(data, seed // 64 % (len(data) + 1))):
        return atheris.Mutate(data, longest)
    return (data[: token.start()] + VALUES[seed // 3 % len(VALUES)] + data[token.end() :])[:longest]


def saving_faults(parse: Callable[[bytes], object], allowed: type[Exception], folder: Path) -> Callable[[bytes], None]:
    def run(data: bytes) -> None:
        try:
            with suppress(allowed):
                parse(data)
        except Exception as error:
            place = [frame for frame in traceback.extract_tb(error.__traceback__) if str(ROOT) in frame.filename][-1]
            file = folder / f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            if not file.exists():
                print(f"FAULT {file}: {str(error)[:200]}", flush=True)
            if not file.exists() or len(data) < file.stat().st_size:
                file.write_bytes(data)

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target")
    parser.add_argument("seconds", type=int)
    parser.add_argument("--keep", type=Path, help="the folder for its corpus and faults; add your own to corpus/")
    arguments = parser.parse_args()
    sys.path.append(str(ROOT / "tests"))
    os.environ["OBSDK_DEBUG"] = "1"
    with atheris.instrument_imports(include=PACKAGES):
        import obsdk
        from support.fuzzing import TARGETS
    if arguments.target not in TARGETS:
        parser.error(f"the targets are {', '.join(TARGETS)}")
    target, folder = TARGETS[arguments.target], arguments.keep or Path(tempfile.mkdtemp(prefix="obsdk-fuzz-"))
    corpus, faults = folder / "corpus", folder / "faults"
    for directory in (corpus, faults):
        directory.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds := target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = [f"-max_total_time={arguments.seconds}", f"-max_len={max(map(len, seeds)) + 8000}", "-timeout=20"]
    flags += [f"-artifact_prefix={faults}/", "-print_final_stats=1", "-verbosity=0", "-len_control=0"]
    run = saving_faults(target.parse, obsdk.InputError, faults)
    atheris.Setup([sys.argv[0], str(corpus), *flags], run, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
