"""Every installed op through the conformance kit, on every device that this machine can start."""

import pytest

from oploom.testing._suite import cases


@pytest.mark.filterwarnings("ignore:.* runs on the host:RuntimeWarning")
def test_conformance(op_check):
    op_check()


def test_the_devices_that_need_no_accelerator_are_never_skipped():
    assert {case.device for case in cases(["math.add"])} >= {"numpy", "cpu"}
