import pytest
from click.testing import CliRunner

from txcoord.cli import main


@pytest.fixture
def txcoord(coordinator):
    """Runs the command in this process, and checks its exit code."""

    def run(*args, input=None, exits=0):
        result = CliRunner().invoke(main, list(map(str, args)), input, catch_exceptions=False)
        assert result.exit_code == exits, result.output
        return result

    return run
