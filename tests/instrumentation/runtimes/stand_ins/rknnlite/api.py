"""RKNNLite without an NPU. It behaves as the real wheel does over librknnrt.c; the same tests run on both."""

import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np


class RKNNRuntime:
    def __init__(self, layer_table, core_mask, async_mode):
        self._layer_table, self.core_mask, self.async_mode = layer_table, core_mask, async_mode

    def set_inputs(self, inputs, data_type, data_format, inputs_pass_through=None):
        pass

    def run(self, get_frame_id):
        if os.environ.get("RKNN_LOG_LEVEL") == "4":
            print(self._layer_table)
        code = int(os.environ.get("FAKE_RKNN_RUN", 0))
        return (code, 7) if get_frame_id else code

    def get_outputs(self, get_frame_id):
        if os.environ.get("FAKE_RKNN_OUTPUTS"):
            raise Exception("Get outputs failed")
        return [np.array([[-3.0, 0.5, 1.0, 22.7]], np.float32)]

    def get_tensor_attr(self, index, is_output):
        return SimpleNamespace(type=2, qnt_type=2, scale=0.1, zp=2**32 - 100)


class RKNNLite:
    def __init__(self, verbose=False, verbose_file=None):
        self.rknn_data = self.rknn_runtime = None

    def load_rknn(self, path):
        if not os.path.exists(path):
            return -1
        self.rknn_data = Path(path).read_bytes()
        return 0

    def init_runtime(self, target=None, device_id=None, async_mode=False, core_mask=0):
        self.rknn_runtime = RKNNRuntime(self.rknn_data.decode(), core_mask, async_mode)
        return 0

    def inference(self, inputs, data_type=None, data_format=None, inputs_pass_through=None, get_frame_id=False):
        try:
            self.rknn_runtime.set_inputs(inputs, data_type, data_format, inputs_pass_through=inputs_pass_through)
            result = self.rknn_runtime.run(get_frame_id)
            return self.rknn_runtime.get_outputs(get_frame_id) + ([result[1]] if get_frame_id else [])
        except BaseException:
            return None

    def release(self):
        self.rknn_runtime = None
