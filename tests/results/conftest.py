import pytest

from tests.results.runs import repaired


@pytest.fixture(scope="session")
def rerest(roomy, tmp_path_factory):
    """Shared, so a test that writes takes a copy."""
    return repaired(roomy, tmp_path_factory.mktemp("rerest"))
