"""The full toolkit's RKNN, which keeps its runtime one level further in."""

from pathlib import Path
from types import SimpleNamespace

from rknnlite.api import RKNNRuntime


class RKNN:
    def __init__(self, verbose=False, verbose_file=None):
        self.rknn_base = SimpleNamespace(rknn_runtime=None)

    def load_rknn(self, path):
        self._layer_table = Path(path).read_text()
        return 0

    def init_runtime(self, target=None, device_id=None, async_mode=False, core_mask=0):
        self.rknn_base.rknn_runtime = RKNNRuntime(self._layer_table, core_mask, async_mode)
        return 0

    def inference(self, inputs, data_format=None, inputs_pass_through=None, get_frame_id=False):
        runtime = self.rknn_base.rknn_runtime
        runtime.set_inputs(inputs, None, data_format)
        runtime.run(get_frame_id)
        return runtime.get_outputs(get_frame_id)

    def release(self):
        self.rknn_base.rknn_runtime = None
