"""The device `cpu`, failing a test whose plan would call a NumPy kernel."""

from oploom_cpu._device import CpuDevice


class NativeOnly(CpuDevice):
    def compile(self, block, donate=None):
        assert "host " not in self.explain(block, donate)
        return super().compile(block, donate)
