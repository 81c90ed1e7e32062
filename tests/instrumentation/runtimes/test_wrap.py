import pytest

import edgevitals as ev
from tests.instrumentation.runtimes.fixtures import IMPORT_PATH, STAND_INS


@pytest.mark.parametrize(
    ("settings", "kind", "words"),
    [
        ({}, TypeError, "cannot wrap a dict"),
        ({"name": 3}, TypeError, "name must be a str"),
        ({"expect": ""}, ValueError, "expect must not be empty"),
        ({"allow": ["float"]}, ValueError, "float_execution, not 'float'"),
        ({"reference": 3}, TypeError, "a callable or the path"),
        ({"reference": "absent.onnx"}, FileNotFoundError, "absent.onnx is not a file"),
    ],
)
def test_a_wrong_argument_raises_at_set_up(settings, kind, words):
    with pytest.raises(kind, match=words):
        ev.wrap({}, **settings)


def test_when_disabled_nothing_is_touched(program):
    source = """
        import sys, edgevitals as ev
        hooks, anything = list(sys.meta_path), object()
        ev.instrument()
        assert ev.wrap(anything) is anything and sys.meta_path == hooks
    """
    assert program(source, EDGEVITALS_DISABLED="true").rings == []


def test_instrument_imports_no_runtime_and_changes_no_import(program):
    source = """
        import importlib.machinery, importlib.util, sys, edgevitals as ev
        ev.instrument(), ev.instrument()
        assert not {"numpy", "onnxruntime", "tensorrt", "edgevitals.runtimes.model"} & set(sys.modules)
        assert importlib.util.find_spec("ultralytics_is_absent") is None
        assert importlib.util.find_spec("tensorrt").loader.get_source("tensorrt")
        import tensorrt
        assert type(tensorrt.__loader__) is type(tensorrt.__spec__.loader) is importlib.machinery.SourceFileLoader
    """
    assert program(source, PYTHONPATH=f"{IMPORT_PATH}:{STAND_INS}").rings == []


def test_a_runtime_that_is_not_as_we_expect_still_imports(program, tmp_path):
    (tmp_path / "tensorrt.py").write_text("")
    result = program("import edgevitals; edgevitals.instrument(); import tensorrt", EDGEVITALS_STRICT="")
    assert result.stderr.count("instrumenting tensorrt failed") == 1
