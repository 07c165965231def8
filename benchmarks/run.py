"""Measures sections of the benchmark, stores their results, and updates the documentation.

`make bench SECTIONS="NAME ..."` runs this. Without names, it measures every section.
"""

import argparse

import pages
import release
import results
from sections import SECTIONS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(SECTIONS)}")
    names = parser.parse_args().sections or list(SECTIONS)
    if unknown := set(names) - SECTIONS.keys():
        parser.error(f"there is no section {min(unknown)}; choose from {', '.join(SECTIONS)}")
    version = release.current()
    for name in names:
        print(f"## {name}\n", flush=True)
        section = SECTIONS[name]
        parts = list(section.measure())
        tables = [part for part in parts if not isinstance(part, str)]
        notes = [part for part in parts if isinstance(part, str)]
        result = results.Result(version, section.tuned, tables, notes)
        print(f"{pages.rendered(name, result)}\n", flush=True)
        results.store(name, result)
        pages.write()


if __name__ == "__main__":
    main()
