import pytest


@pytest.fixture(params=["numpy", "cpu"])
def device(request):
    return request.param
