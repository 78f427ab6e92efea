"""Recurrent layers and control flow against LiteRT."""

import numpy as np
import pytest

from tests.support.tflite_models import RELU, TANH, Net, assert_exact, assert_matches_litert, grid

BATCH, TIME, INPUTS, CELLS = 2, 5, 7, 8
weight_forms = pytest.mark.parametrize(("weights", "asymmetric"), [("float32", False), ("int8", False), ("int8", True)])
VARIANTS = [(), ("coupled", "peephole", "clip", "time_major"), ("projection", "clip"), ("norm", "peephole")]


def state(net, dtype, size, quantisation=None):
    return net.tensor(dtype, [BATCH, size], quantisation, is_variable=True)


def lstm_operands(net, dtype, weights, variant):
    """List one direction's weights, its states, and the weights of its norms."""
    is_float, outputs = dtype == "float32", 3 if "projection" in variant else CELLS

    def each_gate(make, gates=4):
        return [None if gate == 0 and "coupled" in variant else make() for gate in range(gates)]

    def optional(feature, make, gates):
        return each_gate(make, gates) if feature in variant else [None] * gates

    def bias(count):
        return net.weights("float32", [count]) if is_float else net.constant(net.draw("int32", [count]), grid(1e-4))

    operands = [
        *each_gate(lambda: net.weights(weights, [CELLS, INPUTS])),
        *each_gate(lambda: net.weights(weights, [CELLS, outputs], reach=0.8)),
        *optional("peephole", lambda: net.weights(weights if is_float else "int16", [CELLS]), 3),
        *each_gate(lambda: bias(CELLS)),
        *([net.weights(weights, [outputs, CELLS]), bias(outputs)] if "projection" in variant else [None, None]),
    ]
    states = [
        state(net, dtype, outputs, None if is_float else grid(1 / 140, -9)),
        state(net, "float32", CELLS) if is_float else state(net, "int16", CELLS, grid(2.0 ** (len(variant) - 13))),
    ]
    return operands, states, optional("norm", lambda: net.weights(dtype if is_float else "int16", [CELLS], reach=1), 4)


def lstm(dtype, weights, variant, kind="UNIDIRECTIONAL_SEQUENCE_LSTM", **options):
    net = Net()
    operands, states, norms = lstm_operands(net, dtype, weights, variant)
    if kind == "LSTM":
        x, table = net.input(dtype, [BATCH, INPUTS]), "LSTM"
    else:
        options["time_major"], table = "time_major" in variant, "UnidirectionalSequenceLSTM"
        x = net.input(dtype, [TIME, BATCH, INPUTS] if options["time_major"] else [BATCH, TIME, INPUTS])
    if "clip" in variant:
        options |= {"cell_clip": 0.7, "proj_clip": 0.2}
    if dtype == "int8":
        gates = [net.tensor("int16", (), grid(scale)) for scale in (3e-4, 4e-4, 5e-4, 6e-4)]
        options["intermediates"] = (*gates, net.like(states[0]))
    net.op(kind, [x, *operands, *states, *norms], net.like(states[0]), table, fused_activation_function=TANH, **options)
    return net


@weight_forms
@pytest.mark.parametrize("variant", VARIANTS)
def test_lstm_on_floats(weights, asymmetric, variant):
    assert_matches_litert(lstm("float32", weights, variant, asymmetric_quantize_inputs=asymmetric))


@pytest.mark.parametrize("variant", VARIANTS)
def test_lstm_on_integers(variant):
    assert_exact(lstm("int8", "int8", variant))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_one_step_of_an_lstm(dtype):
    assert_exact(lstm(dtype, dtype, (), "LSTM"))


@pytest.mark.parametrize(("weights", "merge"), [("float32", True), ("int8", False)])
def test_bidirectional_lstm(weights, merge):
    net = Net()
    (first, first_states, _), (second, second_states, _) = (lstm_operands(net, "float32", weights, ()) for _ in "ab")
    x = net.input("float32", [TIME, BATCH, INPUTS] if merge else [BATCH, TIME, INPUTS])
    operands = [x, *first, *second, *first_states, *second_states, *[None] * 9]
    options = {"fused_activation_function": TANH, "merge_outputs": merge, "time_major": merge}
    outputs = [net.like(x) for _ in range(1 if merge else 2)]
    net.op("BIDIRECTIONAL_SEQUENCE_LSTM", operands, outputs, "BidirectionalSequenceLSTM", **options)
    assert_matches_litert(net)


@weight_forms
def test_simple_recurrent_layers(weights, asymmetric):
    net = Net()

    def layer():
        matrices = [net.weights(weights, [CELLS, size]) for size in (INPUTS, CELLS)]
        return [*matrices, net.weights("float32", [CELLS]), state(net, "float32", CELLS)]

    options = {"fused_activation_function": TANH, "asymmetric_quantize_inputs": asymmetric}
    x = net.input("float32", [TIME, BATCH, INPUTS])
    net.op("RNN", [net.input("float32", [BATCH, INPUTS]), *layer()], None, "RNN", **options)
    net.op("UNIDIRECTIONAL_SEQUENCE_RNN", [x, *layer()], None, "SequenceRNN", time_major=True, **options)
    x = net.input("float32", [BATCH, TIME, INPUTS])
    operands, outputs = [x, *layer(), *layer(), None, None, None], [net.like(x), net.like(x)]
    net.op("BIDIRECTIONAL_SEQUENCE_RNN", operands, outputs, "BidirectionalSequenceRNN", time_major=False, **options)
    assert_matches_litert(net)


@pytest.mark.parametrize(("dtype", "weights"), [("float32", "float32"), ("float32", "int8"), ("int8", "int8")])
def test_svdf(dtype, weights):
    net, is_float = Net(), dtype == "float32"
    memory = state(net, "float32", 6 * 4) if is_float else state(net, "int16", 6 * 4, grid(2e-4))
    operands = [
        net.input(dtype, [BATCH, INPUTS]),
        net.weights(weights, [6, INPUTS]),
        net.weights(weights if is_float else "int16", [6, 4]),
        net.weights("float32" if is_float else "int32", [3]),
    ]
    net.op("SVDF", [*operands, memory], net.result(dtype, 1), "SVDF", rank=2, fused_activation_function=RELU)
    assert_exact(net)


def loop(grows=False):
    """Sum the rows of a table, each times a weight, as a converted recurrent layer does. If it `grows`, join them."""
    net, condition, body = Net(), Net(), Net()
    for each in (net, condition, body):
        time = each.constant(0) if each is net else each.given(np.int32(0))
        total, table = each.input("float32", [3]), each.input("float32", [TIME, 3])
    initial = [time, total, table]  # at the same positions in all three
    going = condition.op("LESS", [time, condition.constant(TIME)], condition.tensor("bool"))
    ends = [body.op("PACK", [time], None, "Pack", values_count=1), body.constant([0]), body.constant([1])]
    row = body.op("STRIDED_SLICE", [table, *ends], None, "StridedSlice", shrink_axis_mask=1)
    if grows:
        total = body.op("CONCATENATION", [total, row], None, "Concatenation")
    else:
        total = body.op("ADD", [body.op("TANH", [total]), row], None, "Add")
    later = body.op("ADD", [time, body.constant(1)], None, "Add")
    subgraphs = {
        "cond_subgraph_index": net.subgraph(condition, [going]),
        "body_subgraph_index": net.subgraph(body, [later, total, table]),
    }
    net.op("WHILE", initial, [net.like(index) for index in initial], "While", **subgraphs)
    return net


@pytest.mark.parametrize("grows", [False, True])
def test_a_while_stays_a_loop_unless_its_shapes_change(grows):
    module = assert_matches_litert(loop(grows))
    assert any(op.kind == "loop" for op in module.main.ops) != grows
    assert not module.pinned


def test_an_if_stays_a_branch():
    net, branches = Net(), {}
    for name, kind in [("then_subgraph_index", "NEG"), ("else_subgraph_index", "EXP")]:
        branch = Net()
        branches[name] = net.subgraph(branch, [branch.op(kind, [branch.input("float32", [3])])])
    condition, x = net.given(np.array([True])), net.input("float32", [3])
    net.op("IF", [condition, x], net.like(x), "If", **branches)
    module = assert_matches_litert(net)
    net.values[condition] = np.array([False])
    assert_matches_litert(net, module)


def test_a_variable_starts_from_its_initial_value():
    net, setup = Net(), Net()
    handles = [
        each.op("VAR_HANDLE", [], each.tensor("resource"), "VarHandle", shared_name="v") for each in (setup, net)
    ]
    setup.op("ASSIGN_VARIABLE", [handles[0], setup.weights("float32", [3])], [])
    net.op("CALL_ONCE", [], [], "CallOnce", init_subgraph_index=net.subgraph(setup, []))
    old = net.op("READ_VARIABLE", [handles[1]], net.tensor("float32", [3]))
    net.op("ASSIGN_VARIABLE", [handles[1], net.op("ADD", [old, net.input("float32", [3])], None, "Add")], [])
    net.op("READ_VARIABLE", [handles[1]], net.tensor("float32", [3]))
    assert_matches_litert(net)
