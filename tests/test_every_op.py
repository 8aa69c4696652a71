"""Every installed op through the conformance kit, on every device."""


def test_conformance(op_check):
    op_check()
