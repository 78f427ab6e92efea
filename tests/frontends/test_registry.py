"""The table of ops against the spec."""

from inspect import Parameter

from onnx import defs

from tilegate.frontends.onnx.registry import OLDEST_OPSET, OPS, has_body, schema_of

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
