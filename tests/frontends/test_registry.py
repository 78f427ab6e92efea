"""The table of ops against the spec."""

from inspect import Parameter

from onnx import defs, helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

from tilegate.frontends.onnx.registry import OLDEST_OPSET, OPS, has_body, schema_of
from tilegate.frontends.onnx.support import lack_of

STANDARD = {
    (schema.name, schema.since_version): schema
    for opset in range(OLDEST_OPSET, defs.onnx_opset_version() + 1)
    for newest in defs.get_all_schemas()
    if (schema := schema_of("", newest.name, opset))
}


def test_every_standard_op_is_known_in_every_opset():
    assert [key for key, schema in STANDARD.items() if ("", schema.name) not in OPS and not has_body(schema)] == []


def test_every_op_takes_every_attribute_and_input_that_the_spec_has_given_it():
    lacking = []
    for (name, opset), schema in STANDARD.items():
        if entry := OPS.get(("", name)):
            parameters = entry.signature.parameters
            kinds = [parameter.kind for parameter in parameters.values()]
            if Parameter.VAR_KEYWORD not in kinds:
                lacking += [(name, opset, each) for each in schema.attributes if each not in parameters]
            if (
                Parameter.VAR_POSITIONAL not in kinds
                and kinds.count(Parameter.POSITIONAL_OR_KEYWORD) < schema.max_input
            ):
                lacking.append((name, opset, "an input"))
    assert lacking == []


def test_every_op_that_onnx_runtime_has_a_kernel_for_is_known_in_that_version():
    kernels = {}
    for kernel in get_all_opkernel_def():
        kernels.setdefault((kernel.domain, kernel.op_name), []).append(kernel.version_range)
    lacking = [
        (schema.name, schema.since_version)
        for schema in defs.get_all_schemas_with_history()
        if any(first <= schema.since_version <= last for first, last in kernels.get((schema.domain, schema.name), []))
        and lack_of(helper.make_node(schema.name, [], [], domain=schema.domain), {schema.domain: schema.since_version})
        is not None
    ]
    assert lacking == []
