"""The option --tier, which selects the tests of one `./dev` command."""

import pytest

from tests.tiers import TIERS, tiers_of


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--tier", action="append", choices=TIERS,
                     help="run only the tests of this ./dev command; may be repeated")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if wanted := set(config.getoption("tier") or ()):
        config.hook.pytest_deselected(
            items=[item for item in items if not tiers_of(item.nodeid) & wanted])
        items[:] = [item for item in items if tiers_of(item.nodeid) & wanted]
