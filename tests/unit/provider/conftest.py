import pytest

from tests.support.restoring_stack import RestoringStack


@pytest.fixture
def stack(tmp_path):
    return RestoringStack(tmp_path)


@pytest.fixture
def cluster(stack):
    return stack.cluster


@pytest.fixture
def running(stack):
    """Brings a tenant up, and forgets what that took."""

    def bring_up(tenant):
        stack.up(tenant)
        stack.cluster.forget_history()
        return tenant

    return bring_up
